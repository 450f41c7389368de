extends: plume
model: {backbone: transformer}
