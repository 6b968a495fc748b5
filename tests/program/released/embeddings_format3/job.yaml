# SHA-256 of the rest, as tally wrote it: aab083770e8c033687517a36b95ad0d6df3b52d9a84b8b842b915153a94b8e27
seed: 1
model:
  input: [4]
  layers:
    - linear: {features: 3, bias: true}
  embeddings:
    features: 2
    deviation: 0.3
    min_count: 1
    columns:
      - {min_count: 2, name: id}
loss: cross_entropy
data:
  train: {table: /srv/table.csv, target: size, ids: [id, town]}
  shuffle: true
batch: {global: 16, slice: 8, threads_per_slice: 1}
optimizer: {kind: sparse_adam, lr: 0.05, weight_decay: 0, betas: [0.9, 0.999], eps: 0.001}
steps: 5
tf32: false
cpu_isa: native
reproducible: warn
on_nonfinite: stop
conv_algorithm: auto
wire: fp32
staleness: 0
precision: fp32
