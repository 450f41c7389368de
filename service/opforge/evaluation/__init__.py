"""Scores and figures of a trained Operator."""
