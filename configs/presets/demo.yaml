# Small enough for two Ray Train workers on two cores.
name: demo
data:
  simulate: {equation: darcy, samples: 600, resolution: 32}
train: {epochs: 12}
lr2: {weight: 1e-3}
cluster: {workers: 2}
