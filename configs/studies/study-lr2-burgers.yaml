# The plain FNO lacks the paper's λ_mse as well as its λ_nce. The control lacks only the second.
extends: paper-lr2-burgers
study:
  arms:
    control: {lr2.weight: 0}
    plain FNO: {lr2.weight: 0, train.loss_weight: 1}
    LR²: {}
  controls: [control, plain FNO]
  evaluate: {suites: [noise, latent]}
