extends: study-lr2-darcy
data:
  simulate: {samples: 400, resolution: 32}
train: {epochs: 60}
