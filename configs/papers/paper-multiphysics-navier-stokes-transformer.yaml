extends: paper-multiphysics-navier-stokes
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
train: {epochs: 30}
multiphysics: {ratio: 6, batch_size: 48}
