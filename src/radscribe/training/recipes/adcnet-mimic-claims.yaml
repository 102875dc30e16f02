# The method of chest-small at the paper's width, on a radiology tower whose upper layers learn. For several GPUs.
version: 1
extends: adcnet-claims-cpu
card: adcnet-mimic-claims
model:
  tower: microsoft/rad-dino
  tower_layers: null
  freeze_tower: false
  unfrozen_layers: 4
  config:
    feature_layers: [8, 10, 12]
    hidden_size: 512
    intermediate_size: 512
    num_attention_heads: 8
    encoder_layers: 3
    decoder_layers: 3
    dropout: 0.1
    attention_dropout: 0.1
    anomaly_weight: 2.0  # the head learns by this loss, which has twice the text's weight in the paper
data:
  dataset: mimic_cxr
  sources: {nih: null}
  use_coding: false
images:  # the size and the normalisation are RAD-DINO's own
  resize_to: 518
  crop_size: 518
  image_mean: [0.5307, 0.5307, 0.5307]
  image_std: [0.2583, 0.2583, 0.2583]
  equalize: true  # as MIMIC-CXR-JPG's images are
training:
  epochs: 8
  batch_size: 64
  learning_rate: 3e-4
  tower_learning_rate: 2e-5
  head_learning_rate: 1e-5  # its probe has 73,728 inputs, and starts near its best
  warmup_steps: 500
  cache_features: false
  num_workers: 8
  calibrate: true
  best_by: [head_auroc, finding_f1]
  save_steps: 1000
