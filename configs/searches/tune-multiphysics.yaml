# The mixture ratio and the auxiliary weight, at a budget of 8 full simulations.
data:
  simulate: {equation: diffusion-reaction, samples: 8, resolution: 64}
  split: {validation: 2, test: 2}
model: {width: 20, projection: 64}
train: {epochs: 6, batch_size: 4}
multiphysics: {weight: 0.7}
search:
  trials: 16
  early_stopping: false # it would judge a trial just before its stretch on the full equation alone
  space:
    multiphysics.ratio: [0, 0.5, 1, 2, 3]
    multiphysics.weight: {low: 0.05, high: 1.5, log: true}
