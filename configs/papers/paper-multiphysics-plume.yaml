extends: paper-multiphysics-diffusion-reaction
data:
  simulate: {equation: plume, samples: 64, resolution: [50, 50, 89], height: 1, frames: 151}
  params: []
train: {epochs: 20, batch_size: 4}
multiphysics: {cost: 3, batch_size: 12}
