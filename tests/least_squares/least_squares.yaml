strategy: {_target_: least_squares.Server}
solver: {_target_: least_squares.Client}
learner: {_target_: least_squares.Linear}
sends: {newton: model_update}
