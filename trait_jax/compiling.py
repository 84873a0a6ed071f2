"""`jax.jit` for the programs that run a user's model."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

P = ParamSpec("P")
R = TypeVar("R")

EIGEN = {"xla_cpu_experimental_ynn_fusion_type": ""}
"""Leaves a CPU's convolutions to Eigen, which takes about half the time of XLA's default."""

COMPILER_OPTIONS = EIGEN | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
"""Also finishes one checkpoint before it starts the next, so the scratch memory stays cached."""

with jax.ensure_compile_time_eval():
    _UNTRACED = get_opaque_trace_state()


def jit(function: Callable[P, R], options: dict[str, str] = COMPILER_OPTIONS) -> Callable[P, R]:
    """Compiled with these options, except inside a transformation, where JAX allows none."""
    outermost, nested = jax.jit(function, compiler_options=options), jax.jit(function)

    @wraps(function)
    def compiled(*args: Any, **keywords: Any) -> Any:
        return (outermost if get_opaque_trace_state() == _UNTRACED else nested)(*args, **keywords)

    return compiled
