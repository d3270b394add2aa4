name: trees
about: Gradient-boosted trees for tables, from summed histograms
server_holds: each client's histograms, from which a small client's rows can be worked out, and its loss on held-out rows
parts: [trees]
summed: true
sends:
  trees_sums: [model_update, column_statistics, label_counts, scores]
reveals:
  labels: {how: its sums count the rows of each class}
  scores: {how: its sums hold the loss on held-out rows}
strategy:
  _target_: strategies.tabular.Tabular
solver:
  _target_: client_app.solvers.tabular.Tabular
learner:
  _target_: sarto_core.tabular.model.TableLearner
report_sections: [sarto_core.report.parts.fitted_parts]

depth: auto
rate: auto
accepts:
  depth: {type: int, min: 1, max: 8, words: [auto]}
  rate: {type: float, min: 0.001, max: 1, words: [auto]}
