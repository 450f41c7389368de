# The circle's models also give the frequency bands, the latent codes, the noise and the transfer to other shapes.
extends: paper-lr2-poisson
study:
  arms:
    control: {lr2.weight: 0}
    plain FNO: {lr2.weight: 0, train.loss_weight: 1}
    LR²: {}
  controls: [control, plain FNO]
  sweep:
    data.simulate.shape: [circle, cone, ellipse-1.5, ellipse-2, ellipse-2.5, semicircle]
  evaluate: {suites: [noise, geometry, resolution, latent]}
