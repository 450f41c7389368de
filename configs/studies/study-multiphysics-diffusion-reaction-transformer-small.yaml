# The diffusivities are scaled with the grid, so that a cell diffuses as fast as in the paper.
extends: study-multiphysics-diffusion-reaction-transformer
data:
  simulate: {samples: 8, resolution: 32, diffusivity_u: 0.016, diffusivity_v: 0.08}
  split: {validation: 2, test: 8}
model: {patch: 4, time_patch: 10, encoder_width: 96, encoder_layers: 3, decoder_width: 96, decoder_layers: 1, head_width: 32}
train: {steps: 600, epochs: 10, batch_size: 2, learning_rate: 1e-3}
multiphysics: {batch_size: 6}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 4}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 8, train.epochs: 10}
    downsampled:
      multiphysics.forms: {terms: full, coarse: {resolution: 24, frames: 51}}
    joint downsampled:
      multiphysics: {cost: 8, forms: {coarse: {resolution: 24, frames: 51}}}
  sweep:
    data.simulate.samples: [4, 16]
  evaluate:
    shifts: [{diffusivity_v: 0.016}, {diffusivity_v: 1.6}]
