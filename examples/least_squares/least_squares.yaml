about: Least squares by Newton steps on summed gradients and Hessians
server_holds: each client's gradient and Hessian
summed: true
strategy: {_target_: least_squares.Server}
solver: {_target_: least_squares.Client}
learner: {_target_: least_squares.Linear}
sends: {newton: model_update}
