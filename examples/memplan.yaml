# The gate for these examples. From this folder:
#
#   memplan check            # within budget, and no larger than the baseline?
#   memplan check --update   # accept the present figures
#
# unsafe.yaml is left out: it is meant to fail.
version: 1
baseline: memplan-baseline.json
defaults: {tolerance: 0}
targets:
  - {path: first.yaml, budget: 12 KiB}
  - {path: concat.yaml, budget: 256 KiB}
  - {path: dma.yaml, budget: 24 KiB}
  - {path: mlp-training.yaml, budget: 2 MiB}
  - {name: mlp-adam, path: mlp-training.yaml, budget: 4 MiB, symbols: {adam: 1}}
  - {path: resnet18.yaml, budget: 4 MiB}
  - {path: sharing.yaml, budget: 9 KiB}
  - {path: transformer.yaml, budget: 20 MiB}
  - {path: two-memories.yaml, budget: {psram: 128 KiB}} # sram keeps the spec's capacity
  - {path: autoencoder-training.yaml, recompute: true, budget: 2 MiB}
