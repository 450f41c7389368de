extends: paper-multiphysics-diffusion-reaction
model:
  backbone: transformer
  patch: 16
  time_patch: 2
  encoder_width: 768
  encoder_layers: 12
  decoder_width: 512
  decoder_layers: 8
  head_width: 64
  predict: frame
  standardise_windows: true
train: {epochs: 60, batch_size: 4, learning_rate: 3e-4}
multiphysics: {batch_size: 12}
