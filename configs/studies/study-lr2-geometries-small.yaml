extends: study-lr2-geometries
data:
  simulate: {points: 3000}
  split: {test: 100}
  grid: 32
train: {epochs: 30, batch_size: 8}
