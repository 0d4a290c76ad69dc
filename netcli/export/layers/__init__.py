"""Each layer in ONNX's operators."""

# Importing a module is what registers its converters.
from netcli.export.layers import basic, resizing, sequences, structure, windows  # noqa: F401
