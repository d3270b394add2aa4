# sarto compare --config benchmarks/cordial/digits.yaml [data.path=FOLDER]
out: benchmarks/results/cordial-digits
seed: 0
eval_every: 0

scenarios:
  Pairwise-10 with 2 clients: {data: pairwise10, partition.clients: 2}
  Pairwise-10 with 4 clients: {data: pairwise10, partition.clients: 4}
  Pairwise-10 with 6 clients: {data: pairwise10, partition.clients: 6}
  common cause at 0.8: {data: common_cause}
  common cause at 0.6: {data: common_cause, data.agreement: 0.6}
  common cause at 0.8 with 500 images: {data: common_cause, data.pool: 500}
methods:
  Cordial: {algorithm: cordial}
  central: {algorithm: local, data.central: true, baseline: false}
