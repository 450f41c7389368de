extends: paper-multiphysics-diffusion-reaction
data:
  simulate: {equation: navier-stokes, samples: 64, resolution: 256, frames: 1001, max_step: 5e-5}
  inputs: []
train: {epochs: 20, batch_size: 8}
multiphysics: {cost: 24, batch_size: 192}
