# The diffusivities are scaled with the grid, so that a cell diffuses as fast as in the paper.
extends: study-multiphysics-ablations
data:
  simulate: {samples: 8, resolution: 32, diffusivity_u: 0.016, diffusivity_v: 0.08}
  split: {validation: 2, test: 8}
train: {steps: 1000, epochs: 10, batch_size: 2}
multiphysics: {batch_size: 6}
study:
  sweep: null
