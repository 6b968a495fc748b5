# PyTorch, the reference for `./dev test` and the peer for `./dev bench`. tally itself needs no Python.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - torchvision=0.25
  - timm=1.0
  - transformers=5
  - accelerate=1
  - peft
  - onnxruntime=1
  - lightning=2
  - openpyxl=3
  - pandas
  - pyarrow
  - xlsxwriter=3
  - scikit-learn=1.9
  - pillow=12
  - numpy=2
  - safetensors=0.8
  - pyyaml=6
  - pytest
  - grpcurl=1.9
  - tensorboard=2
  - hatchling=1
  - cryptography
  - mypy=1.20
  - types-pyyaml
