strategy: {_target_: least_squares.CountRows}
solver: {_target_: least_squares.SendCount}
learner: none
sends: {count: row_counts}
