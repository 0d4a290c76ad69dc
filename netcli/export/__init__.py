"""Exporting a model as an ONNX graph, from raw columns to predictions."""
