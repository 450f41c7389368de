"""Equations as sums of named terms, their solvers and random fields."""
