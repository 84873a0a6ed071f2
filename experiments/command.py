"""What every experiment's command shares: options, errors, and the record of how it was run."""

import json
import os
import platform
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import jax
import tyro

S = TypeVar("S")


@dataclass(frozen=True)
class Common:
    seed: int = 0
    """For training, attacks and fits."""
    work: Path = Path("runs")
    """Holds downloads, checkpoints and each finished stage, so that a rerun resumes."""
    out: Path | None = None
    """Where the results go. Default: a folder in WORK/results."""

    def folder(self, name: str) -> Path:
        folder = self.out or self.work / "results" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def main(experiment: Callable[[S], None], settings: type[S]) -> None:
    try:
        experiment(tyro.cli(settings))
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def provenance(settings: Common) -> dict[str, Any]:
    device = jax.devices()[0]
    on_cpu = f"{os.cpu_count()} {platform.machine()} CPU cores"
    module = getattr(sys.modules["__main__"].__spec__, "name", "?")
    return {
        "command": shlex.join(["python", "-m", module.removesuffix(".__main__"), *sys.argv[1:]]),
        "seed": settings.seed,
        "hardware": on_cpu if device.platform == "cpu" else device.device_kind,
        "versions": {name: version(name) for name in ("trait-jax", "jax", "flax")},
    }


def publish(folder: Path, results: dict[str, Any], text: str) -> None:
    """Print the results, and save them for people and for programs."""
    about = results["about"]
    footer = f"Written by `{about['command']}`, with seed {about['seed']}, on {about['hardware']}."
    (folder / "results.json").write_text(json.dumps(results, indent=1, default=asdict) + "\n")
    (folder / "results.md").write_text(f"{text}\n\n{footer}\n")
    print(text)
    say(f"Saved in {folder}")


def table(header: list[str], rows: list[list[Any]]) -> str:
    """Markdown, padded so that it also reads well in a terminal."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def records(rows: list[dict[str, Any]]) -> str:
    return table(list(rows[0]), [list(row.values()) for row in rows])
