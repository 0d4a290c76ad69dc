import numpy as np
import pytest

from netcli.kernels.threads import limited_to, workers


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    "sizes", [(700, 200, 100), (100, 200, 700), (64, 5000, 64), (1, 3000, 3000)]
)
def test_a_product_is_the_same_however_it_is_split(threads, sizes):
    rows, inner, columns = sizes
    random = np.random.default_rng(0)
    left, right = random.random((rows, inner)), random.random((inner, columns))
    with limited_to(threads):
        product = workers.matmul(left, right, np.full((rows, columns), np.nan))
    assert np.allclose(product, left @ right, rtol=1e-12)


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_in_one_task_is_raised_after_all_have_ended(failing):
    ended = []

    def task(index):
        if index == failing:
            raise ValueError(index)
        ended.append(index)

    with pytest.raises(ValueError, match=str(failing)):
        workers.run([lambda index=index: task(index) for index in range(4)])
    assert len(ended) == 3
