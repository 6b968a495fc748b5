# Learns the rent of made-up flats from a CSV file.
#
#   ./dev tally train examples/table.yaml
#   ./dev tally predict runs/table examples/data/flats.csv
seed: 1
model:
  layers:
    - linear: {features: 32}
    - gelu
    - linear: {features: 1}
loss: mse
data:
  train: {table: data/flats.csv, target: rent, ignore: [flat]}
  eval: {fraction: 0.1}
batch: {global: 32, slice: 16}
optimizer: {kind: adamw, lr: 0.003}
epochs: 200
patience: 10
