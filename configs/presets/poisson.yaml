# Conductivity and source on a point cloud to the solution.
data:
  simulate: {equation: poisson, samples: 400, shape: circle}
