# Basic forms on top of the default recipe. Both arms see 4,800 windows.
seed: 100
data:
  simulate: {equation: plume, samples: 2, resolution: [10, 10, 15], frames: 31}
  split: {validation: 4, test: 16, calibration: 0}
train: {steps: 800, epochs: 6, batch_size: 4}
multiphysics: {cost: 3}
study:
  arms:
    equal compute: {multiphysics.ratio: 0, train.steps: 1200}
    joint: {}
  evaluate: {suites: rollout, steps: 5}
