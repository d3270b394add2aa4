# Ditto beside FedAvg, with more writers and rounds:
#   sarto compare --config benchmarks/ditto_femnist.yaml [data.path=FOLDER]
# For all writers, add: partition.clients=null rounds=1000
out: benchmarks/results/ditto-femnist
seed: [0, 1, 2]
data: femnist
partition.clients: 100
clients_per_round: 20
rounds: 60
eval_every: 0
baseline: false
against: FedAvg

methods:
  Ditto: {algorithm: ditto, algorithm.lam: 10}
  FedAvg: {algorithm: fedavg}
  Fine-tuning: {algorithm: fedavg, algorithm.last_pass: 3}
