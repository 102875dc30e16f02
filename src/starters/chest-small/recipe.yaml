version: 1
card: adcnet-iu-cpu
model:
  type: adcnet
  tower: facebook/dinov2-small
  tower_layers: 8
  start_from: null
  freeze_tower: true
  decoder: null
  embeddings: null
  freeze_embeddings_epochs: 0
  config:
    region_grid: 8
    label_grid: 4
    hidden_size: 192
    intermediate_size: 384
    num_attention_heads: 4
    encoder_layers: 1
    decoder_layers: 2
    attention_dropout: 0.0
    loss_weighting: fixed
    text_weight: 1.0
    anomaly_weight: 0.01
    contrastive_weight: 0.05
data:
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
  dataset: iu_xray
  max_views: 2
  view_dropout: 0.4
  use_labeller: true
  finding_edits: 0.5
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
  max_tokens: 80
  min_count: 3
  domain_tokens: 0
training:
  seed: 42
  epochs: 8
  max_steps: null
  batch_size: 16
  accumulation_steps: 1
  group_by_length: true
  optimizer: adamw
  learning_rate: 0.002
  tower_learning_rate: null
  weight_decay: 0.05
  schedule: cosine
  epoch_decay: 1.0
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  batch_norm: frozen
  gradient_checkpointing: false
  cache_features: true
  num_workers: 0
  best_by:
  - bleu4
  - rougeL
  - finding_f1
  patience: null
  fit_thresholds: false
  fit_label_head: true
  save_steps: 500
  keep_checkpoints: 2
  trackers: []
  log_steps: 10
self_critical:
  extra_epochs: 3
  peak_rate: 0.0002
  samples: 5
  sample_tokens: 60
  temperature: 1.0
  rewards:
    bleu4: 2.5
    rougeL: 1.0
    cider: 0.05
    findings: 0.5
    fluency: 0.03
  protocol: r2gen
  neighbours: 8
  anchor_weight: 0.1
generation:
  num_beams: 1
  length_penalty: 1.0
  no_repeat_ngram_size: 0
  repetition_penalty: 1.0
