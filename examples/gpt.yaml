# A small GPT-2 that learns English byte by byte. Any text of a few megabytes will do; Debian's
# package bible-kjv gives one:
#
#   bible -f gen1:1-rev22:21 >examples/text.txt
#   ./dev tally train examples/gpt.yaml
#   ./dev tally generate runs/gpt --prompt "And the king said" --temperature 0.8
seed: 1
model:
  preset: {name: gpt2, vocabulary: 256, context: 64, width: 128, heads: 4, depth: 4, dropout: 0}
data:
  train: {text: text.txt}
  eval: {fraction: 0.02}
batch: {global: 12, slice: 6}
optimizer:
  kind: adamw
  lr: 0.001
  betas: [0.9, 0.99]
  weight_decay: 0.1
  groups:
    - {match: [layer_norm, "*.bias"], weight_decay: 0}
  schedule: {kind: cosine, warmup_steps: 100, end: 0.1}
  clip_grad_norm: 1
steps: 2000
eval_every: {steps: 500}
