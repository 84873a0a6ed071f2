"""A detector's fields, to and from the saved format. `docs/format.md` describes it."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from trait_jax import codec, storage
from trait_jax.arrays import PyTree, agree
from trait_jax.history import History
from trait_jax.history.compression import Compressed
from trait_jax.inputs import InputSpec
from trait_jax.models import Apply, as_apply, by_path, path_name
from trait_jax.padding import Padding
from trait_jax.recipes.saved import SAVED_CLASSES, SAVED_FUNCTIONS
from trait_jax.tasks import TASKS

_UNSAVED = ("apply", "shelf", "placement")
_CLASSES = (InputSpec, Padding, Compressed, *map(type, TASKS.values()), *SAVED_CLASSES)


def save(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    history: History = fields["history"].keep()
    if type(fields["scorer"]) not in _CLASSES:
        raise TypeError(f"Only the built-in recipes can be saved, not {type(fields['scorer'])}.")
    # Stacks go by path, since a container may come back with its leaves in another order.
    stack = dict(zip(by_path(history.deployed), history.stack, strict=True))
    names = [field.name for field in dataclasses.fields(history) if field.name not in _UNSAVED]
    parts = {name: getattr(history, name) for name in names}
    encode = codec.Encoder(_CLASSES)
    contents = {
        "detector": encode({**fields, "history": {**parts, "stack": stack}}),
        "probe_outputs": encode(history.target(fields["probe"])),
    }
    storage.write(Path(path).expanduser().resolve(), contents, encode.arrays)


def load(
    path: str | os.PathLike[str], apply: Apply | nnx.Module, own: Iterable[Any], like: PyTree | None
) -> dict[str, Any]:
    function = as_apply(apply)
    manifest, arrays = storage.read(Path(path).expanduser().resolve())
    given = {codec.given_name(value): value for value in (*SAVED_FUNCTIONS, *own)}
    try:
        fields, expected = (
            codec.decode(manifest[part], arrays, _CLASSES, given)
            for part in ("detector", "probe_outputs")
        )
        parts = fields["history"]
        if like is not None:
            saved = by_path(parts["deployed"])
            parts["deployed"] = jax.tree.map_with_path(lambda at, _: saved[path_name(at)], like)
        parts["stack"] = [parts["stack"][name] for name in by_path(parts["deployed"])]
        history = History(**parts, apply=function)
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"Cannot open the detector in {path}. {error}") from error

    refusal = f"The detector in {path} was fitted on another model function"
    try:
        outputs = history.target(fields["probe"])
    except ValueError as error:
        raise ValueError(f"{refusal}, or needs `like=`. {error}") from error
    if not agree(expected, outputs):
        raise ValueError(f"{refusal}: this one does not give the saved outputs on a probe input.")
    return {**fields, "history": history}
