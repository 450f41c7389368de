# The permeability to the pressure.
data:
  simulate: {equation: darcy, samples: 1000, resolution: 64}
