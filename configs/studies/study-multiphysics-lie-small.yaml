extends: study-multiphysics-lie
data:
  simulate: {samples: 8, resolution: 32, frames: 41, max_step: 0.0125}
  split: {validation: 2, test: 8}
train: {steps: 1000, epochs: 10, batch_size: 2}
multiphysics: {batch_size: 6}
study:
  arms:
    baseline: {train.batch_size: 4}
    Lie: {train.batch_size: 4}
  sweep: null
