from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from netcli.kernels.matmul import matmul
from netcli.kernels.threads import parallel_map, thread_limit, threads_for
from netcli.system import machine
from tests.layers.bench import Bench
from tests.layers.cases import CASES


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    "sizes", [(700, 200, 100), (100, 200, 700), (64, 5000, 64), (1, 3000, 3000)]
)
def test_a_product_is_the_same_however_it_is_split(threads, sizes):
    rows, inner, columns = sizes
    random = np.random.default_rng(0)
    left, right = random.random((rows, inner)), random.random((inner, columns))
    with thread_limit(threads):
        product = matmul(left, right, np.full((rows, columns), np.nan))
    assert np.allclose(product, left @ right, rtol=1e-12)


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_in_one_task_is_raised_after_all_have_ended(failing):
    ended = []

    def task(index):
        if index == failing:
            raise ValueError(index)
        ended.append(index)

    with pytest.raises(ValueError, match=str(failing)):
        parallel_map(task, range(4))
    assert len(ended) == 3


def test_on_many_cores_a_thread_gets_more_work_the_more_threads_there_are():
    with thread_limit(64):
        threads = [threads_for(millions * 10**6) for millions in (7, 8, 32, 512, 10**5)]
    assert threads == [1, 2, 4, 16, 64]


@pytest.mark.parametrize("name", ["attention", "causal attention"])
def test_attention_shares_sequences_among_more_threads_than_it_has_heads(name, monkeypatch):
    bench = Bench(CASES[name])
    bench.start_training()
    upstream = bench.upstream()
    expected = bench.gradients(upstream)
    monkeypatch.setattr("netcli.kernels.threads.MIN_WORK_PER_THREAD", 1)
    with thread_limit(16):
        for name, gradient in bench.gradients(upstream).items():
            assert np.allclose(gradient, expected[name], atol=1e-12)


def test_any_thread_can_hold_blas_to_one_thread_and_another_can_let_it_go():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    before, first, last = counts(), ExitStack(), ExitStack()
    with machine.one_blas_thread():
        pass
    with ThreadPoolExecutor(1) as other:
        other.submit(first.enter_context, machine.one_blas_thread()).result()
        assert counts() <= {1}
        last.enter_context(machine.one_blas_thread())
        other.submit(first.close).result()
        assert counts() <= {1}
        last.close()
    assert counts() == before
