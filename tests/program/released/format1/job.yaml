seed: 1
model:
  input: [1]
  layers:
    - linear: {features: 40, bias: false}
    - tanh
    - batch_norm: {momentum: 0.1, eps: 1.0e-05}
    - linear: {features: 1, bias: true}
loss: mse
data:
  train: {inputs: /srv/squares_train_x.npy, targets: /srv/squares_train_y.npy}
  eval: {inputs: /srv/squares_eval_x.npy, targets: /srv/squares_eval_y.npy}
  shuffle: true
batch: {global: 32, slice: 16, threads_per_slice: 1}
optimizer: {kind: adam, lr: 0.01, weight_decay: 0, betas: [0.9, 0.999], eps: 1.0e-08}
steps: 10
tf32: false
cpu_isa: native
reproducible: warn
