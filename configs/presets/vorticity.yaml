# The next frame of 2D turbulence from the last ten.
data:
  simulate: {equation: vorticity, samples: 100, resolution: 64, oversampling: 2}
  history: 10
