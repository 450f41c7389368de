data:
  simulate: {equation: navier-stokes, samples: 32, resolution: 64}
train: {epochs: 8}
