# Learns made-up ratings from the ids of users and items. See docs/embeddings.md.
#
#   ./dev tally train examples/ratings.yaml
#   ./dev tally eval runs/ratings
model:
  preset: {name: matrix_factorization}
  embeddings: {features: 16}
loss: mse
data:
  train: {table: data/ratings.csv, target: rating, ids: [user, item]}
  eval: {fraction: 0.2}
batch: {global: 256, slice: 128}
optimizer: {kind: adagrad, lr: 0.05}
epochs: 3
