"""Looks inside a model that is only a function, by following its JAX program.

Anything inside a loop or a branch stays unseen.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Float

from trait_jax.arrays import PyTree, count
from trait_jax.models import Model

_CALLS = {"jit", "closed_call", "checkpoint", "remat2"}

Edit = Callable[[jax.Array], jax.Array]


class Inside(NamedTuple):
    """What one call of a model shows.

    Attributes:
        layers: The input of each dense or convolutional layer: batch first, features last.
        table: The largest table that the input indexes, if any: a text model's embeddings.
        embedded: The rows that were looked up in it, before any edit.
    """

    outputs: PyTree
    layers: list[jax.Array]
    table: Float[Array, "token width"] | None
    embedded: Float[Array, "batch place width"] | None

    @property
    def features(self) -> Float[Array, "batch width"] | None:
        """What the last dense layer reads, where that is one vector per input."""
        return self.layers[-1] if self.layers and self.layers[-1].ndim == 2 else None


def look_inside(model: Model, x: PyTree, edit: Edit | None = None) -> Inside:
    """Run the model. `edit` changes the embeddings on their way in."""
    program, shapes = jax.make_jaxpr(lambda x: model(x), return_shape=True)(x)
    rows, layers = count(x), []
    lookups: list[tuple[jax.Array, jax.Array]] = []
    largest = max(map(_table_size, _equations(program.jaxpr)), default=0)

    def follow(jaxpr: core.Jaxpr, arguments: Sequence[tuple[Any, bool]]) -> list[tuple[Any, bool]]:
        """Each value goes with whether it depends on the input."""
        known = dict(zip((*jaxpr.constvars, *jaxpr.invars), arguments, strict=True))

        def read(variable: Any) -> tuple[Any, bool]:
            return (variable.val, False) if isinstance(variable, core.Literal) else known[variable]

        for equation in jaxpr.eqns:
            pairs = list(map(read, equation.invars))
            if called := _called(equation):
                results = follow(called[0], [(c, False) for c in called[1]] + pairs)
            else:
                values, driven = [v for v, _ in pairs], [d for _, d in pairs]
                outputs = _bind(jaxpr, equation, values)
                layer = _layer_input(equation, values, driven)
                if layer is not None and len(layer) == rows:
                    layers.append(layer)
                if driven == [False, True] and 0 < _table_size(equation) == largest and not lookups:
                    lookups.append((values[0], outputs[0]))
                    outputs = outputs if edit is None else [edit(outputs[0])]
                results = [(output, any(driven)) for output in outputs]
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    given = [(c, False) for c in program.consts] + [(leaf, True) for leaf in jax.tree.leaves(x)]
    leaves = [jnp.asarray(value) for value, _ in follow(program.jaxpr, given)]
    table, embedded = lookups[0] if lookups else (None, None)
    return Inside(jax.tree.unflatten(jax.tree.structure(shapes), leaves), layers, table, embedded)


def _called(equation: core.JaxprEqn) -> tuple[core.Jaxpr, Sequence[Any]] | None:
    if equation.primitive.name not in _CALLS:
        return None
    inner: Any = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
    return getattr(inner, "jaxpr", inner), getattr(inner, "consts", ())


def _equations(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    found = []
    for equation in jaxpr.eqns:
        found += _equations(called[0]) if (called := _called(equation)) else [equation]
    return found


def _bind(jaxpr: core.Jaxpr, equation: core.JaxprEqn, values: list[Any]) -> list[Any]:
    given = {
        variable: value
        for variable, value in zip(equation.invars, values, strict=True)
        if not isinstance(variable, core.Literal)
    }
    alone = jaxpr.replace(
        constvars=[], invars=list(given), outvars=equation.outvars, eqns=[equation]
    )
    return jax.core.eval_jaxpr(alone, [], *given.values())


def _table_size(equation: Any) -> int:
    """Zero unless this looks up one row of floats for each place of each input."""
    if equation.primitive.name != "gather":
        return 0
    table, rows = equation.invars[0].aval, equation.outvars[0].aval
    fits = table.ndim == 2 and rows.ndim == 3 and rows.shape[2] == table.shape[1]
    return table.shape[0] if fits and jnp.issubdtype(table.dtype, jnp.floating) else 0


def _layer_input(equation: Any, values: list[Any], driven: list[bool]) -> jax.Array | None:
    name, numbers = equation.primitive.name, equation.params.get("dimension_numbers")
    if name == "conv_general_dilated" and driven == [True, False]:
        batch, feature, *places = numbers.lhs_spec
        return values[0].transpose(batch, *places, feature)
    if name == "dot_general" and sum(driven) == 1:
        side = driven.index(True)
        if len(summed := numbers[0][side]) == 1 and values[side].ndim > 1:
            return jnp.moveaxis(values[side], summed[0], -1)
    return None
