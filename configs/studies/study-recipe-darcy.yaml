extends: study-recipe-burgers
data:
  simulate: {equation: darcy, samples: 16, resolution: 32, seed: 3}
train: {steps: 600, batch_size: 8}
study:
  arms:
    equal time: {train.steps: 900}
  sweep: null
  seeds: 3
