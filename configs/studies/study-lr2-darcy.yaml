extends: paper-lr2-darcy
study:
  arms:
    control: {lr2.weight: 0}
    plain FNO: {lr2.weight: 0, train.loss_weight: 1}
    LR²: {}
  controls: [control, plain FNO]
  evaluate: {suites: [noise, latent]}
