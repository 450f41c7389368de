extends: navier-stokes
model: {backbone: transformer}
