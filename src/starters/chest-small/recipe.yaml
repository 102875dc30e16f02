version: 1
card: adcnet-iu-cpu
model:
  type: adcnet
  tower: facebook/dinov2-small
  freeze_tower: true
  decoder: null
  embeddings: null
  freeze_embeddings_epochs: 0
  config:
    region_grid: 8
    hidden_size: 256
    intermediate_size: 512
    num_attention_heads: 4
    encoder_layers: 1
    decoder_layers: 2
    attention_dropout: 0.0
    text_weight: 1.0
    contrastive_weight: 0.05
data:
  dataset: iu_xray
  labels: null
  max_views: 2
  view_dropout: 0.25
  max_train_studies: null
  max_validation_studies: null
images:
  resize_mode: squash
  resize_to: 224
  crop_size: 224
  image_mean:
  - 0.485
  - 0.456
  - 0.406
  image_std:
  - 0.229
  - 0.224
  - 0.225
augmentation:
  flip: 0.0
  rotation: 0.0
  brightness: 0.0
  contrast: 0.0
  noise: 0.0
text:
  max_tokens: 100
  min_count: 3
  domain_tokens: 0
training:
  seed: 42
  epochs: 14
  max_steps: null
  batch_size: 16
  optimizer: adamw
  learning_rate: 0.001
  tower_learning_rate: null
  weight_decay: 0.05
  schedule: cosine
  epoch_decay: 1.0
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  cache_features: true
  num_workers: 0
  best_by: finding_f1
  patience: null
  fit_thresholds: true
generation:
  num_beams: 2
  length_penalty: 2.0
  no_repeat_ngram_size: 4
  repetition_penalty: 1.0
