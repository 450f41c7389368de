# The LR² paper's burgers experiment. Add lr2.weight=0 for its control.
seed: 42
data:
  simulate: {equation: burgers, samples: 1000, resolution: 128}
  split: {test: 200}
  augment: false
model: {backbone: fno, width: 32, layers: 4, modes: 16, projection: 128, residual: false}
train:
  epochs: 500
  batch_size: 32
  optimizer: adam
  learning_rate: 1e-3
  weight_decay: 1e-4
  warmup: 0
  loss: mse
  loss_weight: 5
lr2: {weight: 1e-3, temperature: 0.07, latent_size: 64, stage1_fraction: 0.5}
