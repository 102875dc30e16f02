# A small captioner on a frozen tower, for two CPU cores. It makes the starter caption-small.
version: 1
card: caption-roco-cpu
model:
  type: swin_bart
  tower: facebook/dinov2-small
  freeze_tower: true
  config:
    hidden_size: 256
    intermediate_size: 1024
    num_attention_heads: 4
    decoder_layers: 3
    max_position_embeddings: 128
    dropout: 0.2
    attention_dropout: 0.0  # lets a CPU use the fused attention kernel
data:
  dataset: roco
images:
  resize_mode: squash
  resize_to: 224
  crop_size: 224
  image_mean: [0.485, 0.456, 0.406]
  image_std: [0.229, 0.224, 0.225]
text:
  max_tokens: 64
training:
  epochs: 8
  batch_size: 32
  group_by_length: true
  learning_rate: 7e-4
  weight_decay: 0.05
  schedule: cosine
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  cache_features: true
  best_by: [rouge1, cider]
self_critical:
  extra_epochs: 2
  peak_rate: 1.5e-4
  samples: 4
  sample_tokens: 24
  temperature: 0.65
  protocol: imageclef
  neighbours: 3
  rewards: {rouge1: 1.0, cider: 0.15, modality: 0.15, fluency: 0.004, repetition: 0.01}
generation:
  num_beams: 3
  length_penalty: 1.0
  no_repeat_ngram_size: 2
