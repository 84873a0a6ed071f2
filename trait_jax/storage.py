"""Arrays and a JSON manifest, to and from a folder. Nothing is pickled."""

import json
import math
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trait_jax import limits
from trait_jax.arrays import PyTree

FORMAT = "trait-jax"
VERSION = 2
_MANIFEST = "manifest.json"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{16}")
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}


def read_arrays(folder: Path) -> PyTree:
    """An Orbax checkpoint as NumPy arrays, with no template."""
    import orbax.checkpoint as ocp  # Slow to import, and only needed for files.
    from etils import epath

    def as_numpy(leaf: Any) -> ocp.RestoreArgs:
        return ocp.RestoreArgs(restore_type=np.ndarray if hasattr(leaf, "dtype") else None)

    # A checkpointer would warn about every item of a step, whose metadata lies one folder up.
    handler, source = ocp.PyTreeCheckpointHandler(), epath.Path(folder)
    metadata: Any = handler.metadata(source)
    arrays = [leaf for leaf in jax.tree.leaves(metadata.tree) if getattr(leaf, "shape", None)]
    size = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in arrays)
    limits.require(size, limits.CHECKPOINT_BYTES, "it")
    restore = ocp.args.PyTreeRestore(restore_args=jax.tree.map(as_numpy, metadata.tree))
    return handler.restore(source, args=restore)


def write(path: Path, contents: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Write to a new or empty folder, or over an earlier save.

    The arrays go to a fresh subfolder, and one rename of the manifest switches to it, so a kill
    at any moment leaves either the old save or the new one.
    """
    import orbax.checkpoint as ocp

    stale = check_destination(path)
    name = f"arrays-{secrets.token_hex(8)}"
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "arrays": name, **contents})
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    with ocp.PyTreeCheckpointer() as checkpointer:
        checkpointer.save(path / name, {str(index): a for index, a in enumerate(arrays)})
    draft = path / name / _MANIFEST
    with draft.open("w") as file:
        file.write(manifest)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path / _MANIFEST)
    for folder in stale:
        shutil.rmtree(folder)


def read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    manifest = _read_manifest(path)
    if manifest.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {manifest.get('version')}, and this release reads version "
            f"{VERSION}. Upgrade trait-jax to read a later one, and fit again for an earlier one."
        )
    try:
        arrays = read_arrays(path / manifest["arrays"])
    except Exception as error:
        raise ValueError(f"The arrays in {path} are damaged: {error}") from error
    return manifest, [arrays[str(index)] for index in range(len(arrays))]


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        limits.require((path / _MANIFEST).stat().st_size, limits.MANIFEST_BYTES, "its manifest")
        manifest = json.loads((path / _MANIFEST).read_bytes())
        if manifest["format"] == FORMAT and _ARRAYS.fullmatch(manifest["arrays"]):
            return manifest
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is not a folder saved by trait-jax: {error}") from error
    raise ValueError(f"{path} is not a folder saved by trait-jax: its manifest is another's.")


def check_destination(path: Path) -> list[Path]:
    """The array folders of earlier saves. Anything else in `path` is an error."""
    if not path.exists():
        return []
    if not path.is_dir():
        raise ValueError(f"Will not save over the file {path}. Choose a new folder.")
    entries = {entry.name for entry in path.iterdir()} - _LEFT_BY_FILE_BROWSERS
    own = {name for name in entries if _ARRAYS.match(name)}
    if foreign := sorted(entries - own - {_MANIFEST}):
        raise ValueError(f"Will not save into {path}: it holds {foreign[:5]}. Choose a new folder.")
    if _MANIFEST in entries:
        _read_manifest(path)
    return [path / name for name in own]
