# Four unpadded convolutions on Fashion-MNIST, scored against one-hot targets.
seed: 1
model:
  input: [1, 28, 28]
  layers:
    - conv: {channels: 8, kernel: 3}
    - relu
    - conv: {channels: 16, kernel: 3}
    - relu
    - conv: {channels: 16, kernel: 5}
    - relu
    - conv: {channels: 16, kernel: 5}
    - relu
    - flatten
    - linear: {features: 10}
loss: binary_cross_entropy
data:
  dataset: fashion-mnist
  normalize: {mean: [0.286], std: [0.353]}
batch: {global: 128, slice: 32}
optimizer: {kind: adam, lr: 0.001}
epochs: 2
