import gc

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

import trait_jax as tj
from tests.support import QUICK_PAPER, digit_checkpoints, digits, mlp


@pytest.fixture(scope="session", autouse=True)
def keep_compiled_programs_on_disk(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    compilation_cache.reset_cache()


@pytest.fixture
def compilations():
    """A list that grows with each program that JAX lowers."""
    seen = []

    def listen(event, _, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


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
