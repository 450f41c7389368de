# Add multiphysics.ratio=3 to spend part of the 32 simulations on pure diffusion.
data:
  simulate: {equation: diffusion-reaction, samples: 32, resolution: 128}
