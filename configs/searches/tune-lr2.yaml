# λ_mse, λ_nce, τ and bands. Pass --data to search on your own data.
extends: burgers
train: {epochs: 20}
search:
  trials: 24
  space:
    train.loss_weight: {low: 0.1, high: 100, log: true}
    lr2.weight: [0, 1e-4, 1e-3, 1e-2, 1e-1]
    lr2.bands: [false, true]
    lr2.temperature: {low: 0.02, high: 0.5, log: true}
