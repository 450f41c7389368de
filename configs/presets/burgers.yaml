# The initial field to the solution at t = 1.
data:
  simulate: {equation: burgers, samples: 1000, resolution: 128}
