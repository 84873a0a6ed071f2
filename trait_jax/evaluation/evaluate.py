"""Attacks a detector on the user's own inputs, and measures what it catches."""

import inspect
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from trait_jax.arrays import Key, PyTree, as_key, count, finite_rows, in_batches, take
from trait_jax.attacks import AttackResult
from trait_jax.detector import Detector
from trait_jax.evaluation.metrics import Rate, seconds
from trait_jax.evaluation.report import Outcome, Report
from trait_jax.evaluation.suite import Suite, attack_task
from trait_jax.imprints import synthetic_loss

_log = logging.getLogger("trait_jax")

_MOST_ATTACKED = 500


def evaluate(
    detector: Detector,
    x: PyTree,
    y: PyTree | None = None,
    attacks: Mapping[str, Callable[..., Any] | PyTree] | None = None,
    *,
    eps: float | None = None,
    adaptive: bool | None = None,
    key: Key = None,
) -> Report:
    """Measure the FRR on `x`, and detection on attacks made from it.

    Args:
        x: Benign inputs that neither the model nor the detector was fitted on.
        y: Their labels. Without them the target's own answers count as right.
        attacks: Your own, in place of the built-in ones. Each is adversarial versions of `x`, row
            for row, or a function of `(model, x, y)`, `(x, y)` or `(x)` that returns those or an
            `AttackResult`. The built-in attacks use the first 500 inputs.
        eps: For the built-in attacks, as a share of each feature's range.
        adaptive: Whether to run `evade` with full knowledge of the detector, on 64 inputs. By
            default it runs with the built-in attacks.
    """
    x, padding = detector.spec.conform(x), detector.spec.padding
    x = jax.device_get(x if padding is None else padding.blank(x))
    if not count(x) or not in_batches(finite_rows, x).all():
        raise ValueError("evaluate needs some benign inputs, and none with NaN or infinity.")
    clean = in_batches(detector.history.target, x)
    task = attack_task(detector.history.task, clean)
    y = jax.tree.map(np.asarray, task.labels(clean) if y is None else y)
    correct = np.asarray(task.correct(clean, y))

    def outcome(inputs: PyTree, attacked: bool = True) -> Outcome:
        inputs = jax.tree.map(np.asarray, detector.spec.conform(inputs))
        verdict, rows = detector(inputs), np.s_[: count(inputs)]
        counted = tried = np.ones(count(inputs), bool)
        if attacked:
            margins = task.goal(take(clean, rows), take(y, rows), None).margins(verdict.prediction)
            tried = correct[rows]
            counted = tried & ~np.asarray(margins.min(axis=1) >= 0)
        features = {
            name: np.asarray(v)[counted]
            for name, v in detector.features(inputs).items()
            if v.ndim == 1
        }
        return Outcome(
            success=Rate.of(counted[tried]),
            inputs=take(inputs, counted),
            scores=np.asarray(verdict.score)[counted],
            rejected=np.asarray(verdict.rejected)[counted],
            signals=features,
            trajectories=np.asarray(synthetic_loss(detector.history, take(inputs, np.s_[:128])))[
                counted[:128]
            ],
        )

    adaptive = attacks is None if adaptive is None else adaptive
    made = {name: _make(name, attack, detector, x, y) for name, attack in (attacks or {}).items()}
    evading = None
    if attacks is None or adaptive:
        _log.info("Attacking")
        first = np.s_[:_MOST_ATTACKED]
        suite = Suite(detector, take(x, first), take(y, first), task, eps, as_key(key))
        eps, made = suite.eps, suite.ordinary() if attacks is None else made
        if adaptive:
            _log.info("Attacking the detector itself")
            evading = outcome(suite.adaptive())
    _log.info("Scoring")
    return Report(
        preset_frr=detector.preset,
        benign=outcome(x, attacked=False),
        attacks={name: outcome(inputs) for name, inputs in made.items()},
        adaptive=evading,
        eps=eps,
        tolerance=getattr(task, "tolerance", None),
        cost=_cost(detector, take(x, np.s_[:64])),
    )


def _make(name: str, attack: Any, detector: Detector, x: PyTree, y: PyTree) -> PyTree:
    if callable(attack):
        parameters = inspect.signature(attack).parameters.values()
        needed = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        attack = attack(*{1: (x,), 2: (x, y)}.get(needed, (detector.history.target, x, y)))
    inputs = attack.inputs if isinstance(attack, AttackResult) else attack
    if (rows := count(detector.spec.conform(inputs))) != count(x):
        raise ValueError(f"The attack {name!r} gives {rows} inputs for {count(x)} benign ones.")
    return inputs


def _cost(detector: Detector, batch: PyTree) -> dict[str, float]:
    """Medians of interleaved timings, after a first round that compiles."""

    functions = partial(detector, batch), partial(detector.history.target, batch)
    rounds = [list(map(seconds, functions)) for _ in range(8)]
    verdict, forward = np.median(rounds[1:], axis=0).tolist()
    size = count(batch)
    return {
        "batch": size,
        "milliseconds_per_input": 1e3 * verdict / size,
        "forward_passes": verdict / forward,
    }
