# The LR² paper's darcy experiment. Add lr2.weight=0 for its control.
seed: 42
data:
  simulate: {equation: darcy, samples: 1000, resolution: 64}
  split: {test: 200}
  augment: false
model: {backbone: fno, width: 32, layers: 4, modes: 12, projection: 128, residual: false}
train:
  epochs: 500
  batch_size: 16
  optimizer: adam
  learning_rate: 1e-3
  weight_decay: 1e-4
  warmup: 0
  loss: mse
  loss_weight: 1e4
lr2: {weight: 1e-3, temperature: 0.07, latent_size: 64, stage1_fraction: 0.5}
