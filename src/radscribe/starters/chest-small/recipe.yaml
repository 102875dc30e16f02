version: 1
card: adcnet-claims-cpu
model:
  type: adcnet
  tower: facebook/dinov2-small
  tower_layers: 8
  start_from: null
  freeze_tower: true
  unfrozen_layers: null
  lora: 0
  decoder: null
  embeddings: null
  transplant: raw
  freeze_embeddings_epochs: 0
  vocabulary: null
  config:
    feature_layers:
    - 4
    - 6
    - 8
    region_grid: 8
    label_grid: 4
    region_scorers: 5
    side_thresholds:
    - 0.65
    - 0.9
    claims: true
    refuse_unfamiliar: true
    hidden_size: 128
    intermediate_size: 256
    num_attention_heads: 4
    encoder_layers: 1
    decoder_layers: 3
    dropout: 0.0
    attention_dropout: 0.0
    loss_weighting: fixed
    text_weight: 1.0
    anomaly_weight: 0.05
    contrastive_weight: 0.01
data:
  target: both
  labels: null
  views: all
  per_image: false
  disjoint: false
  split_seed: 0
  check_images: false
  strict: false
  reports: null
  licences: null
  columns: {}
  dataset: iu_xray
  weight: 1.0
  least_examples: 8000
  sources:
    nih:
      target: null
      labels: null
      views: all
      per_image: false
      disjoint: false
      split_seed: 0
      check_images: false
      strict: false
      reports: null
      licences: null
      columns: {}
      dataset: null
      data_dir: ../nih
      weight: 1.0
  max_views: 2
  view_dropout: 0.0
  context_dropout: 0.3
  use_labeller: true
  use_coding: true
  finding_edits: 0.7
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
  equalize: false
augmentation:
  flip: 0.0
  rotation: 0.0
  brightness: 0.0
  contrast: 0.0
  noise: 0.0
text:
  max_tokens: 256
  min_count: 3
  domain_tokens: 0
  tokenizer: words
  subwords: 4000
  language: null
  sections: true
  remove_unseen: true
  plain_wording: false
training:
  seed: 42
  epochs: 4
  max_steps: null
  batch_size: 16
  accumulation_steps: 1
  group_by_length: false
  optimizer: adamw
  learning_rate: 0.003
  tower_learning_rate: null
  encoder_learning_rate: null
  head_learning_rate: null
  weight_decay: 0.05
  schedule: cosine
  epoch_decay: 1.0
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  batch_norm: frozen
  gradient_checkpointing: false
  cache_features: true
  cache_images: true
  num_workers: 0
  best_by:
  - text_loss
  patience: null
  fit_thresholds: false
  fit_label_head: true
  calibrate: false
  familiarity_margin: 1.35
  false_alarms:
    sensitive: 0.45
    balanced: 0.15
    specific: 0.08
  miss_rate: 0.1
  save_steps: 2000
  keep_checkpoints: 2
  trackers: []
  log_steps: 10
self_critical:
  extra_epochs: 0
  peak_rate: 1.0e-05
  samples: 5
  sample_tokens: 64
  temperature: 1.0
  rewards:
    cider: 1.0
  protocol: plain
  neighbours: 0
  pooled_references: false
  anchor_weight: 0.1
generation:
  num_beams: 1
  length_penalty: 1.0
  no_repeat_ngram_size: 0
  repetition_penalty: 1.0
