"""Training minimises a loss with an optimiser, on a learning rate schedule."""

from netcli.optimization.losses import Loss
from netcli.optimization.optimizers import Adam, Optimizer
from netcli.optimization.schedules import Cosine, Schedule

__all__ = ["Adam", "Cosine", "Loss", "Optimizer", "Schedule"]
