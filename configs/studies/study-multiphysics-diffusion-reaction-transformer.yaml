# Every arm takes as many steps. "equal compute" also sees about as many windows in each as "joint" does.
extends: paper-multiphysics-diffusion-reaction-transformer
data:
  split: {calibration: 0}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 8}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 16, train.epochs: 120}
    joint: {}
    downsampled:
      multiphysics.forms: {terms: full, coarse: {resolution: 96, frames: 51}}
    joint downsampled:
      multiphysics: {cost: 8, forms: {coarse: {resolution: 96, frames: 51}}}
  controls: [baseline, equal compute, downsampled]
  sweep:
    data.simulate.samples: [2, 4, 8, 16, 32, 64, 128]
  equal_compute: false
  error: nrmse
  evaluate: {suites: [rollout, shift], steps: 5}
