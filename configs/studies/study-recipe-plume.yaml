# Basic forms on top of the default recipe. Every arm sees about as many windows.
seed: 100
data:
  simulate: {equation: plume, samples: 2, resolution: [10, 10, 15], frames: 31}
  split: {validation: 4, test: 16, calibration: 0}
train: {steps: 800, epochs: 6, batch_size: 4}
multiphysics: {cost: 3} # the paper's ratio; the last arm has that of our own solver
study:
  arms:
    equal compute: {multiphysics.ratio: 0, train.steps: 1200}
    joint: {}
    joint at cost 1.3: {multiphysics.cost: 1.3}
  evaluate: {suites: rollout, steps: 5}
