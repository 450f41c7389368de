extends: study-multiphysics-plume
data:
  simulate: {samples: 8, resolution: [10, 10, 15], frames: 31}
  split: {validation: 2, test: 8}
model: {modes: 4}
train: {steps: 1000, epochs: 10, batch_size: 2}
multiphysics: {batch_size: 6}
study:
  arms:
    baseline: {multiphysics.ratio: 0, train.batch_size: 4}
    equal compute: {multiphysics.ratio: 0, train.batch_size: 8, train.epochs: 10}
  sweep:
    data.simulate.samples: [4, 16]
