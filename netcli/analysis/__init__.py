"""Judging a trained model: what `eval` measures, and its scores and training record in words."""
