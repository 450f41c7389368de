data:
  simulate: {equation: plume, samples: 16, resolution: [16, 16, 24], frames: 41}
model: {width: 20, projection: 64}
train: {epochs: 12, batch_size: 4}
