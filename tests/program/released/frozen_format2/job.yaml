# SHA-256 of the rest, as tally wrote it: e9492bedd249f1e2dbc7a1b789f253e2b12c2e29044716f66947e64209ca0260
seed: 1
model:
  input: [7]
  layers:
    - linear: {features: 24, bias: true}
    - tanh
    - linear: {features: 24, bias: true}
    - tanh
    - linear: {features: 3, bias: true}
  freeze: [0, 2]
loss: cross_entropy
data:
  train: {table: /srv/table.csv, target: size, ignore: [id]}
  eval: {fraction: 0.2}
  shuffle: true
batch: {global: 16, slice: 8, threads_per_slice: 1}
optimizer: {kind: nadam, lr: 0.05, weight_decay: 0, betas: [0.9, 0.999], eps: 1.0e-08, momentum_decay: 0.004}
epochs: 2
tf32: false
cpu_isa: native
reproducible: warn
on_nonfinite: stop
conv_algorithm: auto
wire: fp32
staleness: 0
precision: fp32
