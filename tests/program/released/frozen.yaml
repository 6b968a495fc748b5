# The job of frozen_format2.
seed: 1
model:
  layers: [linear: {features: 24}, tanh, linear: {features: 24}, tanh, linear: {features: 3}]
  freeze: ["0", "2"]
loss: cross_entropy
data:
  train: {table: table.csv, target: size, ignore: [id]}
  eval: {fraction: 0.2}
batch: {global: 16, slice: 8}
optimizer: {kind: nadam, lr: 0.05}
epochs: 2
