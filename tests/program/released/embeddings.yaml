# The job of embeddings_format3.
seed: 1
model:
  layers: [linear: {features: 3}]
  embeddings: {features: 2, deviation: 0.3, columns: [{name: id, min_count: 2}]}
loss: cross_entropy
data:
  train: {table: table.csv, target: size, ids: [id, town]}
batch: {global: 16, slice: 8}
optimizer: {kind: sparse_adam, lr: 0.05, eps: 0.001}
steps: 5
