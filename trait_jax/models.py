"""A user's model, as a pure function of its weights and a batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from flax import linen, nnx

from trait_jax.arrays import PyTree, describe
from trait_jax.compiling import jit

Apply: TypeAlias = Callable[[PyTree, PyTree], PyTree]
Model: TypeAlias = Callable[[PyTree], PyTree]


def call(apply: Apply, weights: PyTree, x: PyTree) -> PyTree:
    """Run `apply` on the first form of the weights that it accepts."""
    errors = []
    for form in _forms(weights):
        try:
            return apply(form, x)
        except Exception as error:
            errors.append(error)
    # A missing key only shows that a form was wrong, so any other error says more.
    cause = next((e for e in errors if not isinstance(e, KeyError)), errors[0])
    raise ValueError(f"The model function fails on inputs {describe(x)}: {cause!r}") from cause


def _forms(weights: PyTree) -> Iterator[PyTree]:
    """As they are; as bare parameters or Linen's whole variables; and under flat names."""
    yield weights
    wrapped = isinstance(weights, Mapping) and "params" in weights
    yield weights["params"] if wrapped else {"params": weights}
    flat = by_path(weights)
    yield flat
    yield {name.replace("/", "."): leaf for name, leaf in flat.items()}


def path_name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/").removesuffix("/value")


def by_path(tree: PyTree) -> dict[str, Any]:
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


@dataclass(frozen=True)
class NNXApply:
    """An NNX model in inference mode, applied to a flat dictionary of weights.

    Weights are matched by path, because `nnx.merge` matches by position and storage can reorder
    them. Random streams restart at every call, so a stochastic model gives one fixed draw.
    """

    graph: Any
    state: Any
    streams: Any
    paths: tuple[str, ...]

    def __call__(self, weights: Mapping[str, jax.Array], x: PyTree) -> PyTree:
        return self.model(weights)(x)

    def model(self, weights: Mapping[str, jax.Array]) -> Any:
        if set(weights) != set(self.paths):
            odd = sorted(set(weights) ^ set(self.paths))
            raise ValueError(f"The model and the weights differ in {odd[:5]}.")
        state = self.state.unflatten(weights[path] for path in self.paths)
        streams = nnx.map_state(_restart, self.streams.unflatten([0] * self.streams.num_leaves))
        return nnx.merge(self.graph, state, streams, copy=True)

    def pick(self, checkpoint: PyTree, base: Mapping[str, Any]) -> dict[str, Any]:
        """This model's weights out of a saved tree, which may hold more, and may lack `base`."""
        saved = by_path(checkpoint)
        wanted = [path for path in self.paths if path not in base]
        prefixes = [p.removesuffix(wanted[0]) for p in saved if f"/{p}".endswith(f"/{wanted[0]}")]
        whole = [p for p in prefixes if all(p + path in saved for path in wanted)]
        whole = [p for p in whole if "opt_state" not in p]
        if len(whole) > 1:
            raise ValueError(f"the model's weights are in each of {whole}; choose with item=")
        if not whole:
            prefix = prefixes[0] if prefixes else ""
            missing = [path for path in wanted if prefix + path not in saved]
            raise ValueError(f"it lacks the model's weights {missing[:5]}")
        return {path: saved.get(whole[0] + path, base.get(path)) for path in self.paths}


def _restart(_: Any, variable: Any) -> Any:
    is_key = isinstance(variable, nnx.RngKey)
    return variable.replace(jax.random.key(0) if is_key else jnp.zeros((), jnp.uint32))


def split_model(model: nnx.Module) -> tuple[NNXApply, dict[str, jax.Array]]:
    """A model's function and weights. The model itself is left as it is."""
    view = nnx.view(model, deterministic=True, use_running_average=True, raise_if_not_found=False)
    parts: Any = nnx.split(view, nnx.RngState, ...)
    graph, streams, state = parts
    weights = by_path(state)
    structures = jax.tree.structure(state), jax.tree.structure(streams)
    return NNXApply(graph, *structures, tuple(weights)), weights


def frozen_base(model: Apply | nnx.Module) -> dict[str, jax.Array]:
    """The parameters beside an NNX model's LoRA adapters. Without adapters nothing is frozen."""
    if not isinstance(model, nnx.Module) or not nnx.state(model, nnx.LoRAParam):
        return {}
    return by_path(nnx.state(model, nnx.All(nnx.Param, nnx.Not(nnx.LoRAParam))))


def as_apply(apply: Apply | nnx.Module) -> Apply:
    if isinstance(apply, nnx.Module):
        return split_model(apply)[0]
    if isinstance(apply, linen.Module):
        return apply.apply
    if not callable(apply):
        raise TypeError(f"Expected apply(params, batch) or a Flax model, got {type(apply)}.")
    return apply


@jit
def forward(model: Model, x: PyTree) -> PyTree:
    """The outputs of a model from `as_pytree_function`, compiled."""
    return model(x)


def as_pytree_function(model: Model | nnx.Module) -> Model:
    """A model that can be an argument of a jitted function."""
    if isinstance(model, nnx.Module):
        return jax.tree_util.Partial(*split_model(model))
    return model if isinstance(model, jax.tree_util.Partial) else jax.tree_util.Partial(model)
