name: knnper
about: FedAvg's model, blended with the nearest neighbours among a client's own rows
server_holds: each client's update of the shared model; never its memory of rows
summed: true
averages: true
sends:
  shared: model_update
private: true
shares_noise: true
strategy:
  _target_: strategies.knnper.KnnPer
solver:
  _target_: client_app.solvers.knnper.KnnPer

lam: auto
k: 10
scale: 1.0
accepts:
  lam: {type: float, min: 0, max: 0.99, words: [auto]}
  k: {min: 1, max: 1000}
  scale: {min: 1.0e-6}
