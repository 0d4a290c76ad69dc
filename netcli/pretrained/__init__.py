"""Pretrained networks that a spec can name: their catalogue, weights and use as backbones."""
