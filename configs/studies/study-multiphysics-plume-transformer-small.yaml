extends: study-multiphysics-plume-transformer
data:
  simulate: {samples: 8, resolution: [10, 10, 15], frames: 31}
  split: {validation: 2, test: 8}
model: {patch: [2, 2, 5], time_patch: 10, encoder_width: 96, encoder_layers: 3, decoder_width: 96, decoder_layers: 1, head_width: 32}
train: {steps: 600, epochs: 10, batch_size: 2, learning_rate: 1e-3}
multiphysics: {batch_size: 6}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 4}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 8, train.epochs: 10}
  sweep:
    data.simulate.samples: [4, 16]
