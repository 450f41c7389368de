# The LR² paper's geometry experiments. data.simulate.shape picks another shape.
extends: paper-lr2-darcy
data:
  simulate: {equation: poisson, samples: 200, points: 14000, shape: circle}
  grid: 64
train: {epochs: 100}
