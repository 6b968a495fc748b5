# The job of the run folders beside this file, each of which a release wrote. Never change them: for a
# new format, add a folder. They were written on two servers, with the data elsewhere.
seed: 1
model:
  input: [1]
  layers:
    - linear: {features: 40, bias: false}
    - tanh
    - batch_norm
    - linear: {features: 1}
loss: mse
data:
  train:
    inputs: ../../../examples/data/squares_train_x.npy
    targets: ../../../examples/data/squares_train_y.npy
  eval:
    inputs: ../../../examples/data/squares_eval_x.npy
    targets: ../../../examples/data/squares_eval_y.npy
batch: {global: 32, slice: 16}
optimizer: {kind: adam, lr: 0.01}
steps: 10
