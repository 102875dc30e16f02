# The paper's ADCNet, small, behind a calibrated head, for two CPU cores. It makes the starter chest-small.
version: 1
card: adcnet-claims-cpu
model:
  type: adcnet
  tower: facebook/dinov2-small
  tower_layers: 8
  freeze_tower: true
  config:
    feature_layers: [4, 6, 8]  # together they read findings better than any one, or than the last four
    region_grid: 8
    label_grid: 4
    region_scorers: 5
    side_thresholds: [0.65, 0.9]  # in cross-validation, lower ones gave a wrong side in more than a quarter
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
    contrastive_weight: 0.01  # most training reports are edited, and then no longer match their images
data:
  dataset: iu_xray
  target: both
  least_examples: 8000  # each study gets other claims each time, so an epoch may hold it many times
  sources:
    nih: {data_dir: ../nih}
  max_views: 2
  use_labeller: true
  use_coding: true
  finding_edits: 0.7
images:
  resize_mode: squash
  resize_to: 224
  crop_size: 224
  image_mean: [0.485, 0.456, 0.406]
  image_std: [0.229, 0.224, 0.225]
text:
  max_tokens: 256
  sections: true
  remove_unseen: true
training:
  epochs: 4
  batch_size: 16
  learning_rate: 3e-3
  weight_decay: 0.05
  schedule: cosine
  warmup_steps: 100
  max_grad_norm: 1.0
  mixed_precision: auto
  cache_features: true
  fit_label_head: true
  false_alarms: {sensitive: 0.45, balanced: 0.15, specific: 0.08}
  best_by: [text_loss]
  save_steps: 2000
generation:
  num_beams: 1
