"""Drafting a spec from data: `samples` reads it, `analysis` interprets it, `draft` writes it."""
