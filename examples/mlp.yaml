# Regression from NPY files: learns y = x² on [0, 1]. data/make_squares.py wrote them.
seed: 1
model:
  input: [1]
  layers:
    - linear: {features: 256}
    - tanh
    - linear: {features: 512}
    - tanh
    - linear: {features: 256}
    - tanh
    - linear: {features: 1}
loss: mse
data:
  train: {inputs: data/squares_train_x.npy, targets: data/squares_train_y.npy}
  eval: {inputs: data/squares_eval_x.npy, targets: data/squares_eval_y.npy}
batch: {global: 32, slice: 16}
optimizer: {kind: adam, lr: 0.001}
epochs: 10
