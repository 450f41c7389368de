# LR² on top of the default recipe, with very few samples. The sweep draws the data anew.
seed: 200
data:
  simulate: {equation: burgers, samples: 16, resolution: 128}
  split: {validation: 100, test: 100, calibration: 0}
train: {steps: 800, epochs: 10}
study:
  arms:
    control: {}
    equal time: {train.steps: 1200}
    LR² by band: {lr2.bands: true}
  controls: [control, equal time]
  sweep:
    data.simulate.seed: [3, 4]
  seeds: 4
  evaluate: {suites: noise}
