# The LR² paper's Navier-Stokes experiment. Add lr2.weight=0 for its control.
extends: paper-lr2-darcy
data:
  simulate: {equation: vorticity, samples: 1000, resolution: 64, oversampling: 2}
  history: 10
model: {predict: frame}
