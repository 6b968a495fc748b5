# Eight variants of a small network, from one pass over augmented Fashion-MNIST. After each epoch,
# the worse half stops.
seed: 1
model:
  input: [1, 28, 28]
  layers:
    - conv: {channels: 16, kernel: 3, stride: 2, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 32, kernel: 3, stride: 2, padding: 1}
    - batch_norm
    - relu
    - flatten
    - linear: {features: 10}
loss: cross_entropy
data:
  dataset: fashion-mnist
  normalize: {mean: [0.286], std: [0.353]}
  augment: [random_flip, random_crop: {padding: 1}]
batch: {global: 128, slice: 32}
optimizer: {kind: adamw, schedule: {kind: cosine}}
epochs: 3
sweep:
  grid: {optimizer.lr: [0.0003, 0.001, 0.003, 0.01], seed: [1, 2]}
  halving: {every_epochs: 1, keep: 0.5}
