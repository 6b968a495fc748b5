# The jobs whose digests are in digests.txt. Each changes the first. Together they reach every
# kernel of a job file's layers, with ragged ends and with sums that are cut into parts.
base:
  seed: 1
  model: {input: [5], layers: [linear: {features: 19}, tanh, linear: {features: 3}]}
  loss: cross_entropy
  data: {train: {inputs: unused.npy, targets: unused.npy}}
  batch: {global: 5, slice: 5}
  optimizer: {kind: sgd, lr: 0.1}
  steps: 2

# Each of these also runs in bf16.
models:
  linear:
    model:
      input: [37]
      layers: [linear: {features: 112}, relu, linear: {features: 67}, linear: {features: 3}]
  gpt2:
    model:
      preset: {name: gpt2, vocabulary: 37, context: 45, width: 18, heads: 2, depth: 1, feedforward: 21}
    data: {train: {text: unused.txt}}
    batch: {global: 3, slice: 3}
  llama:
    model:
      preset: {name: llama, vocabulary: 9, context: 7, width: 40, heads: 4, kv_heads: 2, depth: 1, feedforward: 19}
    data: {train: {text: unused.txt}}
  vit:
    model:
      input: [2, 6, 9]
      preset: {name: vit, patch: 3, classes: 3, width: 10, heads: 2, depth: 1}
  linear_large:
    model:
      input: [16]
      layers: [linear: {features: 528}, relu, linear: {features: 320}, linear: {features: 3}]
    batch: {global: 3, slice: 3}
  linear_many_examples:
    model: {input: [7], layers: [linear: {features: 48}, linear: {features: 3}]}
    batch: {global: 301, slice: 301}
  direct:
    model:
      input: [3, 23, 21]
      layers:
        - conv: {channels: 16, kernel: 3, padding: 1}
        - relu
        - conv: {channels: 32, kernel: 3, stride: 2, padding: 1, bias: false}
        - conv: {channels: 10, kernel: [3, 2], stride: 3, dilation: [1, 2], groups: 2}
        - flatten
        - linear: {features: 3}
  small_images:
    model:
      input: [16, 2, 2]
      layers:
        - residual: {layers: [conv: {channels: 16, kernel: 3, padding: 1}, batch_norm]}
        - relu
        - residual:
            layers: [conv: {channels: 80, kernel: 3, stride: 2, padding: 1}]
            shortcut: [conv: {channels: 80, kernel: 1, stride: 2}]
        - conv: {channels: 16, kernel: 3, padding: 1}
        - flatten
        - linear: {features: 3}
  winograd:
    model:
      input: [8, 19, 18]
      layers:
        - conv: {channels: 8, kernel: 3, padding: 1}
        - conv: {channels: 24, kernel: 3, padding: 1}
        - relu
        - conv: {channels: 8, kernel: 5}
        - max_pool: {kernel: 3, stride: 3, padding: 1}
        - conv: {channels: 72, kernel: 1}
        - conv: {channels: 56, kernel: 3, padding: 1}
        - adaptive_avg_pool
        - flatten
        - linear: {features: 3}

others:
  depthwise:
    model:
      input: [2, 17, 15]
      layers:
        - conv: {channels: 21, kernel: 1}
        - residual: {layers: [conv: {channels: 21, kernel: 3, padding: 1, groups: 21}, relu]}
        - conv: {channels: 21, kernel: 5, stride: 2, groups: 21}
        - flatten
        - linear: {features: 3}
  norms:
    model:
      input: [2, 19, 15]
      layers:
        - conv: {channels: 18, kernel: 1}
        - batch_norm
        - relu
        - group_norm: {groups: 3}
        - avg_pool: {kernel: 4}
        - instance_norm
        - flatten
        - layer_norm
        - dropout
        - linear: {features: 3}
  functions:
    model:
      input: [5]
      layers:
        - linear: {features: 67}
        - batch_norm
        - gelu
        - leaky_relu
        - residual: {layers: [sigmoid], shortcut: [tanh]}
        - linear: {features: 3}
  normal_first_weights:
    model: {input: [3, 1, 1], preset: {name: resnet18, classes: 3}}
    steps: 0
  mse: {loss: mse}
  binary_cross_entropy: {loss: binary_cross_entropy}
  augmented:
    model: {input: [3, 9, 9], layers: [flatten, linear: {features: 3}]}
    label_smoothing: 0.1
    data:
      train: {inputs: unused.npy, targets: unused.npy}
      augment:
        - random_flip
        - random_crop: {padding: 2}
        - random_resized_crop
        - random_rotation: {degrees: 30}
        - color_jitter: {brightness: 0.3, contrast: 0.3}
        - cutout: {size: 3}
        - mixup: {alpha: 0.4}
        - cutmix: {alpha: 1}
  cosine: {optimizer: {kind: sgd, momentum: 0.9, schedule: {kind: cosine, warmup_steps: 2}}, steps: 7}
  stepped: {optimizer: {kind: sgd, schedule: {kind: step, every_steps: 2, gamma: 0.7}}, steps: 7}
  adam: {optimizer: {kind: adam, amsgrad: true}}
  adamw: {optimizer: {kind: adamw}}
  rmsprop: {optimizer: {kind: rmsprop, centered: true, momentum: 0.5}}
  adagrad: {optimizer: {kind: adagrad}}
  adadelta: {optimizer: {kind: adadelta}}
  adamax: {optimizer: {kind: adamax}}
  asgd: {optimizer: {kind: asgd}}
  nadam: {optimizer: {kind: nadam}}
  radam: {optimizer: {kind: radam}, steps: 7}
  rprop: {optimizer: {kind: rprop}}
  adafactor: {optimizer: {kind: adafactor}}
  muon:
    model:
      input: [41]
      layers: [linear: {features: 37, bias: false}, tanh, linear: {features: 3, bias: false}]
    optimizer: {kind: muon}
