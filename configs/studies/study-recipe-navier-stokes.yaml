# Basic forms on top of the default recipe. Every arm sees about as many windows, and the sweep draws the data anew.
seed: 100
data:
  simulate: {equation: navier-stokes, samples: 2, resolution: 32, frames: 21, duration: 2}
  split: {validation: 8, test: 16, calibration: 0}
train: {steps: 800, epochs: 6, batch_size: 4}
multiphysics: {cost: 24} # the paper's ratio; the last arm has that of our own solver
study:
  arms:
    equal compute: {multiphysics.ratio: 0, train.steps: 1200}
    joint throughout: {multiphysics.joint_fraction: 1, train.steps: 600}
    joint: {}
    joint at cost 2: {multiphysics.cost: 2}
  sweep:
    data.simulate.seed: [1, 2]
  seeds: 4
  evaluate: {suites: rollout, steps: 5}
