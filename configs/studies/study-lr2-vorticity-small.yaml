extends: study-lr2-vorticity
data:
  simulate: {samples: 100, resolution: 32}
  split: {test: 32}
train: {epochs: 10, batch_size: 8}
