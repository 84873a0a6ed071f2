import gc

import jax
import pytest

import trait_jax as tj
from tests.support import QUICK_PAPER, digit_checkpoints, digits, mlp


@pytest.fixture(scope="module", autouse=True)
def release_compiled_programs():
    """Each holds memory mappings, and Linux allows a process fewer than the whole suite needs."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(scope="session")
def history():
    return tj.History.from_params(mlp, digit_checkpoints())


@pytest.fixture(scope="session")
def benign():
    return digits()[1][0]


@pytest.fixture(scope="session")
def x():
    return digits()[2][0]


@pytest.fixture(scope="session")
def y():
    return digits()[2][1]


@pytest.fixture(scope="session")
def fused(history, benign):
    return tj.fit(history, benign, frr=0.05, key=0)


@pytest.fixture(scope="session")
def paper(history, benign):
    return tj.fit(history, benign, frr=0.05, key=0, recipe=QUICK_PAPER)


@pytest.fixture(params=["fused", "paper"])
def detector(request):
    return request.getfixturevalue(request.param)
