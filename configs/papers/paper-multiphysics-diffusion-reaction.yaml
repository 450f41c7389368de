# The multiphysics paper's FNO experiment. Add multiphysics.ratio=0 for its baseline.
data:
  simulate: {equation: diffusion-reaction, samples: 128, resolution: 128}
  split: {test: 100}
  history: 10
  augment: false
model: {backbone: fno, width: 20, layers: 4, modes: 12, residual: false, predict: frame, standardise_windows: true}
train:
  epochs: 100
  batch_size: 2 # half of the paper's 4; the other half buys 3 basic windows each
  optimizer: adam
  learning_rate: 1e-3
  warmup: 0
  loss: squared_relative_l2
multiphysics: {cost: 3, weight: 0.7, batch_size: 6, joint_fraction: 1}
