version: 1
card: caption-roco-cpu
model:
  type: swin_bart
  tower: facebook/dinov2-small
  tower_layers: null
  start_from: null
  freeze_tower: true
  decoder: null
  embeddings: null
  freeze_embeddings_epochs: 0
  config:
    hidden_size: 160
    intermediate_size: 512
    num_attention_heads: 4
    decoder_layers: 2
    max_position_embeddings: 128
    dropout: 0.15
    attention_dropout: 0.0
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
  dataset: roco
  max_views: 1
  view_dropout: 0.0
  use_labeller: false
  finding_edits: 0.0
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
  max_tokens: 40
  min_count: 3
  domain_tokens: 0
training:
  seed: 42
  epochs: 7
  max_steps: null
  batch_size: 32
  accumulation_steps: 1
  group_by_length: true
  optimizer: adamw
  learning_rate: 0.0015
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
  - rouge1
  - cider
  patience: null
  fit_thresholds: false
  fit_label_head: false
  save_steps: 500
  keep_checkpoints: 2
  trackers: []
  log_steps: 10
self_critical:
  extra_epochs: 3
  peak_rate: 0.0004
  samples: 4
  sample_tokens: 20
  temperature: 0.65
  rewards:
    rouge1: 1.0
    cider: 0.6
    modality: 0.3
    fluency: 0.003
    repetition: 0.01
    coherence: 0.012
    ending: 0.03
  protocol: imageclef
  neighbours: 0
  pooled_references: true
  anchor_weight: 0.1
generation:
  num_beams: 1
  length_penalty: 1.0
  no_repeat_ngram_size: 3
  repetition_penalty: 1.0
