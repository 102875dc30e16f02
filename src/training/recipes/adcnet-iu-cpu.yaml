# A small ADCNet on a frozen tower, for two CPU cores. It makes the starter chest-small.
version: 1
card: adcnet-iu-cpu
model:
  type: adcnet
  tower: facebook/dinov2-small
  freeze_tower: true
  config:
    region_grid: 8
    hidden_size: 256
    intermediate_size: 512
    num_attention_heads: 4
    encoder_layers: 1
    decoder_layers: 2
    attention_dropout: 0.0  # lets a CPU use the fused attention kernel
    text_weight: 1.0
    contrastive_weight: 0.05  # at the paper's 0.4 it takes over the word embeddings of so short a run
data:
  dataset: iu_xray
  max_views: 2
  view_dropout: 0.25
images:
  resize_mode: squash
  resize_to: 224
  crop_size: 224
  image_mean: [0.485, 0.456, 0.406]
  image_std: [0.229, 0.224, 0.225]
text:
  max_tokens: 100
training:
  epochs: 14
  batch_size: 16
  learning_rate: 1e-3
  weight_decay: 0.05
  schedule: cosine
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  cache_features: true
  fit_thresholds: true
  best_by: finding_f1  # BLEU and the loss both favour a model that calls everyone normal
generation:
  num_beams: 2  # a wider beam finds the normal report more often
  length_penalty: 2.0
  no_repeat_ngram_size: 4
