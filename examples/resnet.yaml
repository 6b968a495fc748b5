# torchvision's ResNet-18 on CIFAR-10.
seed: 1
model:
  input: [3, 32, 32]
  preset: {name: resnet18, classes: 10}
loss: cross_entropy
data:
  dataset: cifar10
  normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.247, 0.2435, 0.2616]}
  augment: [random_flip, random_crop: {padding: 4}]
batch: {global: 256, slice: 32}
optimizer: {kind: adamw}
epochs: 30
