"""`jax.jit` for the programs that run a user's model."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

P = ParamSpec("P")
R = TypeVar("R")

COMPILER_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
"""On a CPU, the first leaves convolutions to Eigen, which takes half the time of XLA's default.
The second finishes one checkpoint before it starts the next, so the scratch memory stays cached."""

with jax.ensure_compile_time_eval():
    _UNTRACED = get_opaque_trace_state()


def jit(function: Callable[P, R]) -> Callable[P, R]:
    """Compiled with `COMPILER_OPTIONS`, except inside a transformation, where JAX allows none."""
    outermost, nested = jax.jit(function, compiler_options=COMPILER_OPTIONS), jax.jit(function)

    @wraps(function)
    def compiled(*args: Any, **keywords: Any) -> Any:
        return (outermost if get_opaque_trace_state() == _UNTRACED else nested)(*args, **keywords)

    return compiled
