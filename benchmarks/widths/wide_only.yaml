about: Only the clients that can run the whole model train it
strategy: {_target_: wide_only.WideOnly}
solver: {_target_: client_app.solvers.heterofl.HeteroFl}
report_sections: [sarto_core.methods.widths.report.scores_by_width]
widths: [0.2, 0.4, 0.6, 0.8, 1.0]
tiers: auto
scale: false
accepts:
  tiers: {type: float, words: [auto], list: true}
