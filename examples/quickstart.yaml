# A small convolutional network on Fashion-MNIST: ten kinds of clothing, 28x28 pixels.
#
#   ./dev tally train examples/quickstart.yaml
seed: 1
model:
  input: [1, 28, 28]
  layers:
    - conv: {channels: 32, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 64, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - flatten
    - dropout: {rate: 0.25}
    - linear: {features: 128}
    - relu
    - linear: {features: 10}
loss: cross_entropy
data:
  dataset: fashion-mnist
  normalize: {mean: [0.286], std: [0.353]}
batch: {global: 128, slice: 32}
optimizer: {kind: adamw, lr: 0.001, weight_decay: 0.01}
epochs: 5
