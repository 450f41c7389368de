# Every arm takes as many steps. "equal compute" also sees about as many windows in each as "joint" does.
extends: paper-multiphysics-navier-stokes
data:
  split: {calibration: 0}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 16}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 200, train.epochs: 250}
    joint: {}
    downsampled:
      multiphysics.forms: {terms: full, coarse: {resolution: 100, max_step: 5e-4}}
  controls: [baseline, equal compute, downsampled]
  sweep:
    data.simulate.samples: [2, 4, 8, 16, 32, 48, 64]
  equal_compute: false
  error: nrmse
  evaluate: {suites: [rollout, shift], steps: 5}
