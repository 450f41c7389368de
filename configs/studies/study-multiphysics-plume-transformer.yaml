# Every arm takes as many steps. "equal compute" also sees about as many windows in each as "joint" does.
extends: paper-multiphysics-plume-transformer
data:
  split: {calibration: 0}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 8}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 16, train.epochs: 160}
    joint: {}
  controls: [baseline, equal compute]
  sweep:
    data.simulate.samples: [2, 4, 8, 16, 32, 48, 64]
  equal_compute: false
  error: nrmse
  evaluate: {suites: [rollout, shift], steps: 5}
