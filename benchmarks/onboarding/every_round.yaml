name: every_round
about: pFedHN, with a short replay after every round
sends:
  model: model_update
strategy:
  _target_: every_round.EveryRound
solver:
  _target_: client_app.solvers.given.TrainGiven

rank: 16
rate: 0.5
replay: true
images: 128
inversion_steps: 15
replay_steps: 5
