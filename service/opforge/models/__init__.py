"""Backbones, the network around them, and the Operator that inference uses."""
