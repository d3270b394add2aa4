name: pfeddsh
about: New clients join without harm to earlier ones, by frozen channels and replay
server_holds: each client's model and class shares, and synthetic images made from the models
sends:
  model: model_update
  gate gradients: model_update
strategy:
  _target_: strategies.pfeddsh.PFedDsh
solver:
  _target_: client_app.solvers.pfeddsh.PFedDsh

report_sections:
  - sarto_core.methods.pfeddsh.report.capacity
  - sarto_core.methods.pfeddsh.report.synthetic_images
rank: 16
rate: 0.5
claim: 0.6
price: 0.1
replay: true
images: 256
inversion_steps: 15
replay_steps: 30
teachers: all
replay_into: copies
union: auto
accepts:
  rank: {min: 1, max: 1024}
  rate: {min: 0, max: 1}
  claim: {min: 0.01, max: 1, words: [auto]}
  price: {min: 0}
  replay: {words: [noise]}
  images: {min: 16, max: 100000}
  inversion_steps: {min: 1}
  replay_steps: {min: 1}
  teachers: {words: [all, newest]}
  replay_into: {words: [copies, hypernetwork]}
  union: {type: bool, words: [auto]}
only_when:
  price: {claim: auto}
between_batches:
  [claim, price, replay, images, inversion_steps, replay_steps, teachers, replay_into, union]
refuses:
  aggregator: each client's change is pulled back by its own embedding, and no models are averaged
  model.local_batchnorm: the server already keeps BatchNorm statistics for each client
  privacy: it uses each client's class shares and BatchNorm statistics, which have no noise
