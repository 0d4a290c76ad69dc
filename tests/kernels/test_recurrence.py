"""Recurrent layers whose products are made by other threads, a period at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from netcli.arrays import steps_of
from netcli.kernels.threads import run_once, run_producers, thread_limit
from tests.layers.bench import Bench
from tests.layers.cases import CASES


def results(name):
    bench = Bench(CASES[name])
    bench.start_training()
    return bench.gradients(bench.upstream()) | {"y": steps_of(bench.forward())}


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize(
    "name", ["lstm", "stacked lstm both ways", "gru both ways", "recurrent classifier"]
)
def test_threads_change_only_the_rounding_and_always_alike(name, threads, monkeypatch):
    expected = results(name)
    monkeypatch.setattr("netcli.kernels.threads.MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr("netcli.kernels.recurrence._MIN_SEGMENT_ROWS", 1)
    monkeypatch.setattr("netcli.kernels.recurrence._MIN_SEGMENT_WORK", 1)
    with thread_limit(threads):
        found, again = results(name), results(name)
    for key, values in expected.items():
        assert_allclose(found[key], values, atol=1e-12, err_msg=key)
        assert_array_equal(again[key], found[key])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_gates_saturate_quietly(name):
    narrow, wide = Bench(CASES[name], np.float32), Bench(CASES[name])
    for bench in (narrow, wide):
        bench.inputs.steps[...] *= 1000
    assert_allclose(narrow.infer(narrow.inputs).steps, wide.infer(wide.inputs).steps, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("is_in_job", [False, True])
def test_an_error_leaves_no_helper_waiting(threads, is_in_job):
    def fail():
        raise ValueError("failed")

    def source():
        job = run_once(fail)
        if is_in_job:
            yield job
        job()

    with pytest.raises(ValueError, match="failed"):
        run_producers([source()], threads)
