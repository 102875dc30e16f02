# ADCNet on MIMIC-CXR with the paper's settings. Needs a GPU.
version: 1
extends: adcnet-iu
card: adcnet-mimic
data:
  dataset: mimic_cxr
  max_views: 1
images:
  equalize: true  # as MIMIC-CXR-JPG's images are
text:
  max_tokens: 100
