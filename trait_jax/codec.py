"""Nested values as JSON and a list of arrays, and back.

Decoding builds only containers and the dataclasses that it is told of, so a file runs no code.
"""

import dataclasses
from collections import namedtuple
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from trait_jax.arrays import is_key


class Encoder:
    """Encodes values, and gathers their arrays in `arrays`."""

    def __init__(self, classes: Iterable[type]) -> None:
        self._classes = set(classes)
        self.arrays: list[np.ndarray] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return self(value.item())
        if value is None or isinstance(value, str | int | float):
            return value
        if is_key(value):
            return {
                "key": self(jax.random.key_data(value)),
                "impl": str(jax.random.key_impl(value)),
            }
        if isinstance(value, jax.Array | np.ndarray):
            if not value.size:  # Orbax refuses these.
                return {"empty": value.shape, "dtype": value.dtype.name}
            self.arrays.append(np.asarray(value))
            return {"array": len(self.arrays) - 1}
        if type(value) in self._classes:
            fields = {f.name: self(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"class": type(value).__name__, "fields": fields}
        if isinstance(value, nnx.Variable):
            return self(value.get_value())
        if isinstance(value, Mapping):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self(item) for item in value]}
        children = jax.tree.leaves_with_path(value, is_leaf=lambda node: node is not value)
        if children and children[0][1] is value:
            return {"given": given_name(value)}
        names = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
        return {"record": names, "items": [self(child) for _, child in children]}


def given_name(value: Any) -> str:
    """The name under which a user's own object is passed in again."""
    return getattr(value, "__name__", type(value).__name__)


def decode(
    node: Any, arrays: list[np.ndarray], classes: Iterable[type], given: Mapping[str, Any]
) -> Any:
    """Rebuild a value. A pytree class of the user's own comes back as a named tuple."""
    known = {cls.__name__: cls for cls in classes}

    def build(node: Any) -> Any:
        match node:
            case {"array": index}:
                return jnp.asarray(arrays[index])
            case {"key": data, "impl": impl}:
                return jax.random.wrap_key_data(build(data), impl=impl)
            case {"empty": shape, "dtype": dtype} if 0 in shape:
                return jnp.zeros(shape, dtype)
            case {"class": name, "fields": fields} if name in known:
                if fields.keys() - {field.name for field in dataclasses.fields(known[name])}:
                    raise ValueError(f"Its {name} is from another version. Fit the detector again.")
                return known[name](**{key: build(item) for key, item in fields.items()})
            case {"dict": pairs}:
                return {build(key): build(item) for key, item in pairs}
            case {"list": items}:
                return [build(item) for item in items]
            case {"tuple": items}:
                return tuple(build(item) for item in items)
            case {"record": names, "items": items}:
                record: Any = namedtuple("Record", names, rename=True)  # type: ignore[misc]
                return record(*map(build, items))
            case {"given": name}:
                if name not in given:
                    raise ValueError(f"It uses your own {name!r}: pass it to load, in `own=[...]`.")
                return given[name]
            case dict() | list():
                raise ValueError(f"Unknown entry in the manifest: {str(node)[:80]}")
        return node

    return build(node)
