extends: paper-multiphysics-navier-stokes
data:
  split: {calibration: 0}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 16}
    joint: {}
    Lie: {multiphysics.ratio: 0, train.batch_size: 16, data.augment: true}
    joint and Lie: {data.augment: true}
  controls: [baseline, joint]
  sweep:
    data.simulate.samples: [2, 4, 8, 16, 32, 48, 64]
  equal_compute: false
  error: nrmse
  evaluate: {suites: rollout, steps: 5}
