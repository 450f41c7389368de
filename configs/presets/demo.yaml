# Small enough for two Ray Train workers on two cores.
name: demo
data:
  simulate: {equation: darcy, samples: 600, resolution: 32}
model: {width: 20, modes: 8, projection: 64}
train: {epochs: 24}
cluster: {workers: 2}
