# The auxiliary weight, and the reaction in place of the diffusion as the basic form.
extends: paper-multiphysics-diffusion-reaction
data:
  split: {calibration: 0}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 4}
    weight 0.5: {multiphysics.weight: 0.5}
    weight 0.7: {}
    weight 1: {multiphysics.weight: 1}
    reaction only: {multiphysics.forms: reaction, multiphysics.cost: 9}
  sweep:
    data.simulate.samples: [2, 4, 8, 16, 32, 64, 128]
  equal_compute: false
  error: nrmse
  evaluate: {suites: rollout, steps: 5}
