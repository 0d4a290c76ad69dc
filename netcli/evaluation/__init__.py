"""Metrics and baselines, and the post-processors that are fitted on validation rows."""
