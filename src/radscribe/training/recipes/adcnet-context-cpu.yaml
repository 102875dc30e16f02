# The model of chest-small, whose decoder also reads the indication. It needs neither NIH nor the indexers' coding.
version: 1
extends: adcnet-claims-cpu
card: adcnet-context-cpu
model:
  config:
    use_context: true
data:
  sources: {nih: null}
  use_coding: false
