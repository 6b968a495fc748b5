# VGG16's thirteen convolutions, with batch norm and a small classifier, on CIFAR-10.
seed: 1
model:
  input: [3, 32, 32]
  layers:
    - conv: {channels: 64, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 64, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}

    - conv: {channels: 128, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 128, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}

    - conv: {channels: 256, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 256, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 256, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}

    - conv: {channels: 512, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 512, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 512, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}

    - conv: {channels: 512, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 512, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - conv: {channels: 512, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}

    - flatten
    - dropout
    - linear: {features: 512}
    - relu
    - dropout
    - linear: {features: 512}
    - relu
    - linear: {features: 10}
loss: cross_entropy
data:
  dataset: cifar10
  normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.247, 0.2435, 0.2616]}
  augment: [random_flip, random_crop: {padding: 4}]
batch: {global: 256, slice: 32}
optimizer: {kind: sgd, lr: 0.001, momentum: 0.9}
epochs: 30
