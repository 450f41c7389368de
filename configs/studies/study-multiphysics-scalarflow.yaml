# Run it beside your copy of ScalarFlow, or set study.evaluate.transfer.uri. Add `scale` to convert its units.
extends: study-multiphysics-plume
study:
  sweep: null
  evaluate:
    suites: transfer
    transfer: {uri: scalarflow/, rename: {density: smoke}, order: [x, z, y]}
