"""The `trait-jax` command: fit, score and evaluate."""

import argparse
import contextlib
import csv
import importlib
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

import trait_jax as tj
from trait_jax import storage
from trait_jax.arrays import PyTree, describe
from trait_jax.readers import Expected, Loaded, read_inputs
from trait_jax.recipes import RECIPES
from trait_jax.tasks import CTC, TASKS, Regression, Task

_log = logging.getLogger("trait_jax")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"trait-jax: error: {' '.join(message.split())}\n")


def _parser() -> _Parser:
    parser = _Parser(prog="trait-jax", description=tj.__doc__)
    commands = parser.add_subparsers(required=True, metavar="fit|score|evaluate")
    fit, score, evaluate = (
        commands.add_parser(command.__name__[1:], help=command.__doc__, description=command.__doc__)
        for command in (_fit, _score, _evaluate)
    )
    formats = ".npy, .npz, CSV, or a folder of images or WAV files"
    fit.add_argument("--checkpoints", type=Path, required=True, help="the training run's folder")
    fit.add_argument("--benign", dest="inputs", type=Path, required=True, help=formats)
    fit.add_argument("--out", type=Path, required=True, help="the detector's folder")
    fit.add_argument("--frr", type=float, default=0.01, help="false-rejection rate (default 0.01)")
    fit.add_argument("--recipe", choices=RECIPES, default="fused")
    fit.add_argument("--budget", type=float, help="forward passes per verdict (default 8)")
    fit.add_argument("--task", choices=TASKS, default="classification")
    fit.add_argument(
        "--target",
        type=int,
        default=-1,
        help="the deployed checkpoint's position (default -1, the last)",
    )
    fit.add_argument("--steps", type=int, nargs="+", help="use only these checkpoints")
    fit.add_argument("--item", help="where the weights are in a checkpoint, such as state/params")
    for reader in (score, evaluate):
        reader.add_argument("--detector", type=Path, required=True)
        reader.add_argument("--inputs", type=Path, required=True, help=formats)
        reader.add_argument("--frr", type=float, help="another rate than the detector's own")
    evaluate.add_argument("--out", type=Path, required=True, help="the report's folder")
    evaluate.add_argument("--eps", type=float, help="attack strength, as a share of the range")
    evaluate.add_argument(
        "--no-adaptive", action="store_true", help="skip the slow adaptive attack"
    )
    for random in (fit, evaluate):
        random.add_argument("--seed", type=int, help="default: fresh entropy")
    for command, run in ((fit, _fit), (score, _score), (evaluate, _evaluate)):
        command.add_argument(
            "--model",
            required=True,
            metavar="MODULE:NAME",
            help="apply(params, batch), or a Flax model",
        )
        command.add_argument("--array", help="the inputs in an .npz file, such as x or ids,mask")
        command.add_argument("--label", help="which array or CSV column holds the labels")
        command.add_argument(
            "--decimal", choices=[".", ","], metavar="MARK", help="a CSV file's decimal mark"
        )
        command.set_defaults(run=run)
    return parser


def _model(name: str) -> Any:
    module, colon, attribute = name.rpartition(":")
    if not colon:
        raise ValueError(f"--model is MODULE:NAME, such as my_module:apply; got {name!r}.")
    path = Path(module)
    sys.path.insert(0, str(path.parent.resolve()))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the CSV.
            imported = importlib.import_module(path.name.removesuffix(".py"))
        return reduce(getattr, attribute.split("."), imported)
    except Exception as error:
        raise ValueError(f"Cannot import --model {name}: {error!r}") from error


def _inputs(arguments: argparse.Namespace, detector: tj.Detector | None) -> Loaded:
    expected = Expected(detector, arguments.array, arguments.label, arguments.decimal)
    return read_inputs(arguments.inputs, expected)


def _detector(arguments: argparse.Namespace) -> tj.Detector:
    detector = tj.load(arguments.detector, _model(arguments.model))
    return detector if arguments.frr is None else detector.with_frr(arguments.frr)


def _fit(arguments: argparse.Namespace) -> None:
    """Fit a detector on a run's checkpoints and benign inputs."""
    storage.check_destination(arguments.out)
    benign = _inputs(arguments, None)
    history = tj.History.from_orbax(
        arguments.checkpoints,
        _model(arguments.model),
        arguments.item,
        arguments.steps,
        target=arguments.target,
        task=arguments.task,
    )
    _log.info("Fitting on inputs %s", describe(benign.x))
    detector = tj.fit(
        history,
        benign.x,
        arguments.frr,
        arguments.seed,
        recipe=arguments.recipe,
        budget=arguments.budget,
    )
    replace(detector, spec=replace(detector.spec, columns=benign.columns)).save(arguments.out)
    _log.info("Saved in %s", arguments.out)


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else name


def _answers(task: Task, outputs: PyTree) -> list[np.ndarray]:
    """Without any padding."""
    if isinstance(task, Regression):
        values, real = map(np.asarray, (task.values(outputs), task.real(outputs)))
        return [row[kept] for row, kept in zip(values, real, strict=True)]
    labels = np.asarray(task.labels(outputs))
    return [row[row >= 0] for row in labels] if isinstance(task, CTC) else list(labels)


def _score(arguments: argparse.Namespace) -> None:
    """Write a verdict for each input to standard output, as CSV."""
    detector = _detector(arguments)
    inputs = _inputs(arguments, detector)
    verdict = detector(inputs.x)
    answers = _answers(detector.history.task, verdict.prediction)
    columns = {
        "input": map(_as_text, inputs.names) if inputs.names else range(len(answers)),
        "prediction": (" ".join(map(str, np.ravel(answer))) for answer in answers),
        "score": np.asarray(verdict.score),
        "threshold": np.full(len(answers), verdict.threshold, np.float32),
        "p_value": np.asarray(verdict.p_value),
        "rejected": np.asarray(verdict.rejected, int),
    }
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))


def _evaluate(arguments: argparse.Namespace) -> None:
    """Attack a detector on your own inputs, and write a report."""
    detector = _detector(arguments)
    inputs = _inputs(arguments, detector)
    arguments.out.mkdir(parents=True, exist_ok=True)
    report = tj.evaluate(
        detector,
        inputs.x,
        inputs.y,
        eps=arguments.eps,
        adaptive=not arguments.no_adaptive,
        key=arguments.seed,
    )
    print(report)
    _log.info("Saved %s", report.save(arguments.out))


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments = parser.parse_args(argv)
    _log.handlers, _log.propagate = [logging.StreamHandler()], False
    _log.setLevel(logging.INFO)
    try:
        arguments.run(arguments)
    except BrokenPipeError:  # A reader such as `head` has had enough.
        sys.stdout = sys.stderr
    except (ValueError, TypeError, OSError) as error:
        parser.error(str(error))
