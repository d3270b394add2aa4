strategy: {_target_: row_count.CountRows}
solver: {_target_: row_count.SendCount}
learner: none
sends: {count: row_counts}
