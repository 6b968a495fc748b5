# A fuller recipe for Fashion-MNIST than the quickstart's: a residual block, smoothed labels,
# a warm-up with a cosine decay, and no weight decay on norms and biases.
seed: 1
model:
  input: [1, 28, 28]
  layers:
    - conv: {channels: 32, kernel: 3, padding: 1, bias: false}
    - max_pool: {kernel: 2}
    - batch_norm
    - relu
    - conv: {channels: 64, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - residual:
        layers:
          - conv: {channels: 64, kernel: 3, padding: 1, bias: false}
          - batch_norm
          - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 128, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - flatten
    - dropout: {rate: 0.2}
    - linear: {features: 10}
loss: cross_entropy
label_smoothing: 0.1
data:
  dataset: fashion-mnist
  normalize: {mean: [0.286], std: [0.353]}
batch: {global: 128, slice: 32}
optimizer:
  kind: adamw
  lr: 0.004
  weight_decay: 0.1
  groups:
    - {match: ["*_norm", "*.bias"], weight_decay: 0}
  schedule: {kind: cosine, warmup_steps: 200}
epochs: 8
