extends: study-lr2-burgers
train: {epochs: 150}
