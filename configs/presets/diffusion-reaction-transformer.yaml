extends: diffusion-reaction
model: {backbone: transformer}
