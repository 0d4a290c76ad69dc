"""Running a command as one rank of an MPI job."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from netcli.cli.console import show_error
from netcli.errors import NetcliError
from netcli.notices import listening
from netcli.training.cluster import ALONE, Cluster, MpiCluster, launched_ranks
from netcli.training.fit import Interrupted

# Most errors strike every rank. The others give rank 0 this long to report it and end the job.
_GRACE_SECONDS = 5
# A launcher that is asked to end the job drops whatever output it has not yet passed on.
_FORWARDING_SECONDS = 1


@contextmanager
def joined(use_mpi: bool) -> Iterator[Cluster]:
    """This command's cluster. Only rank 0 gives notices, and a failure on any rank ends all."""
    if not use_mpi and launched_ranks() > 1:
        raise NetcliError(
            f"this is one of {launched_ranks()} copies started by an MPI launcher, and each would "
            "write the same model. Add --mpi to train together."
        )
    cluster = MpiCluster() if use_mpi else ALONE
    try:
        with listening(lambda notice: None) if cluster.rank else nullcontext():
            yield cluster
    except Interrupted:
        raise  # The ranks agreed on it.
    except BaseException as error:
        if cluster.size > 1:
            time.sleep(_GRACE_SECONDS if cluster.rank else 0)
            if isinstance(error, NetcliError | OSError | MemoryError):
                show_error(error)
            elif isinstance(error, Exception):
                sys.excepthook(type(error), error, error.__traceback__)
            time.sleep(_FORWARDING_SECONDS)
            cluster.abort(1 if isinstance(error, Exception) else 130)
        raise
