"""This package holds the losses, optimisers and learning rate schedules."""

from netcli.optimization.losses import Loss
from netcli.optimization.optimizers import Adam, Optimizer
from netcli.optimization.schedules import Cosine, Schedule

__all__ = ["Adam", "Cosine", "Loss", "Optimizer", "Schedule"]
