extends: study-multiphysics-navier-stokes
data:
  simulate: {samples: 8, resolution: 32, frames: 41, max_step: 0.0125}
  split: {validation: 2, test: 8}
train: {steps: 1000, epochs: 10, batch_size: 2}
multiphysics: {batch_size: 6}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 4}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 8, train.epochs: 10}
    downsampled:
      multiphysics.forms: {terms: full, coarse: {resolution: 13, max_step: 0.025}}
  sweep:
    data.simulate.samples: [4, 16]
