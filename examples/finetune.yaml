# Fine-tunes an ImageNet ResNet-18 on ten classes of your own, with a folder of images for each.
# docs/recipes.md says where the weights come from.
seed: 1
model:
  input: [3, 64, 64]
  preset: {name: resnet18, classes: 10}
  init_from: resnet18.safetensors
  new_head: true
  freeze: [conv1, bn1, layer1, layer2]
loss: cross_entropy
data:
  train: {images: images}
  eval: {fraction: 0.2}
  normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
batch: {global: 32, slice: 16}
optimizer:
  kind: adamw
  lr: 0.002
  groups:
    - {match: fc, lr: 0.01}
  schedule: {kind: cosine, warmup_steps: 5}
epochs: 3
