# Trained at 32², and scored at 64² as well. study-lr2-geometries-small includes this.
extends: study-lr2-geometries
data: {grid: 32}
study:
  sweep: null
  evaluate: {suites: resolution}
