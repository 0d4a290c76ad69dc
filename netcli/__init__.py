"""Describe a neural net in a few lines, then train and run it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from netcli.api.drafting import draft
    from netcli.api.drift import drift
    from netcli.api.evaluating import evaluate
    from netcli.api.loading import load
    from netcli.api.models import export_onnx, import_model, initialize, save
    from netcli.api.predicting import predict
    from netcli.api.similar import similar
    from netcli.api.training import train
    from netcli.api.tuning import tune
    from netcli.data.source import ReadOptions
    from netcli.errors import NetcliError
    from netcli.model.model import Model
    from netcli.spec.sections import Spec

__all__ = [
    "Model",
    "NetcliError",
    "ReadOptions",
    "Spec",
    "draft",
    "drift",
    "evaluate",
    "export_onnx",
    "import_model",
    "initialize",
    "load",
    "predict",
    "save",
    "similar",
    "train",
    "tune",
]

_HOMES = {
    "api.drafting": ("draft",),
    "api.drift": ("drift",),
    "api.evaluating": ("evaluate",),
    "api.loading": ("load",),
    "api.models": ("export_onnx", "import_model", "initialize", "save"),
    "api.predicting": ("predict",),
    "api.similar": ("similar",),
    "api.training": ("train",),
    "api.tuning": ("tune",),
    "data.source": ("ReadOptions",),
    "errors": ("NetcliError",),
    "model.model": ("Model",),
    "spec.sections": ("Spec",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> object:
    """Import on first use, so that the command line starts without NumPy."""
    for module, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"netcli.{module}"), name))
    raise AttributeError(f"module 'netcli' has no attribute {name!r}")
