version: 1
card: caption-roco-cpu
model:
  type: swin_bart
  tower: facebook/dinov2-small
  freeze_tower: true
  decoder: null
  embeddings: null
  freeze_embeddings_epochs: 0
  config:
    hidden_size: 256
    intermediate_size: 1024
    num_attention_heads: 4
    decoder_layers: 3
    max_position_embeddings: 128
    dropout: 0.2
    attention_dropout: 0.0
data:
  dataset: roco
  labels: null
  max_views: 1
  view_dropout: 0.0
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
  max_tokens: 64
  min_count: 3
  domain_tokens: 0
training:
  seed: 42
  epochs: 9
  max_steps: null
  batch_size: 32
  optimizer: adamw
  learning_rate: 0.0007
  tower_learning_rate: null
  weight_decay: 0.05
  schedule: cosine
  epoch_decay: 1.0
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  cache_features: true
  num_workers: 0
  best_by: text_loss
  patience: null
  fit_thresholds: false
generation:
  num_beams: 4
  length_penalty: 1.2
  no_repeat_ngram_size: 2
  repetition_penalty: 1.3
