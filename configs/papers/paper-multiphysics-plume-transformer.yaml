extends: paper-multiphysics-plume
model:
  backbone: transformer
  patch: [10, 10, 9]
  time_patch: 2
  encoder_width: 768
  encoder_layers: 12
  decoder_width: 512
  decoder_layers: 8
  head_width: 64
  predict: frame
  standardise_windows: true
train: {epochs: 80, learning_rate: 1.5e-4}
multiphysics: {batch_size: 12}
