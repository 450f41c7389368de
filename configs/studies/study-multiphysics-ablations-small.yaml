extends: study-multiphysics-ablations
data:
  simulate: {samples: 8, resolution: 48, frames: 41}
  split: {validation: 2, test: 8}
train: {steps: 1000, epochs: 10, batch_size: 2}
multiphysics: {batch_size: 6}
study:
  sweep: null
