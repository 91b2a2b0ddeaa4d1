"""Random programs against NumPy and the complex step. `random_programs.py` runs other seeds."""

import functools

import pytest

import dualad as ad
from random_programs import Case

_case = functools.cache(Case)


def seeds(quick, more):
    slow = (pytest.param(seed, marks=pytest.mark.exhaustive) for seed in more)
    return pytest.mark.parametrize("seed", [*quick, *slow])


def case(seed):
    if not _case(seed).is_valid:
        pytest.skip("NumPy refuses this program")
    return _case(seed)


@seeds(range(8), range(8, 40))
def test_on_numpy_and_under_jit(seed):
    case(seed).check_batch(functools.partial(ad.batch, device="numpy"), single=seed % 7 == 0)
    case(seed).check_jit()


@seeds(range(2), range(2, 6))
def test_in_kernels(kernel_batch, seed):
    assert case(seed).check_batch(kernel_batch, single=seed == 5) == "kernel"
