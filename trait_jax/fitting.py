"""Checks the benign inputs, fits a recipe on some, and calibrates on the rest."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax import calibration
from trait_jax.arrays import (
    Key,
    PyTree,
    agree,
    as_key,
    count,
    finite_rows,
    in_batches,
    numpy_rng,
    take,
)
from trait_jax.detector import Detector, require_even, require_finite
from trait_jax.history import History
from trait_jax.inputs import InputSpec, as_arrays, made_up
from trait_jax.padding import find_padding
from trait_jax.recipes import RECIPES, FusedRecipe, Recipe
from trait_jax.streams import is_stream, spool

_FEWEST_TO_FIT = 16
_MOST_TO_FIT = 4000
_MOST_BYTES_TO_FIT = 2**29


def fit(
    history: History,
    benign: PyTree,
    frr: float = 0.01,
    key: Key = None,
    *,
    recipe: str | Recipe = "fused",
    labels: PyTree | None = None,
    budget: float | None = None,
) -> Detector:
    """Fit a detector on half of the benign inputs, and calibrate it on the other half.

    The fit takes at most 4,000 inputs or 512 MiB. Any more go to the calibration.

    Args:
        history: The model and its checkpoints.
        benign: Inputs like those in service, which the model never trained on. A batch, which
            may be memory-mapped, or an iterator of batches.
        frr: The share of benign inputs that may be rejected. It holds in expectation.
        key: A JAX key or a seed. None draws fresh entropy, which is best for a deployed detector.
        recipe: `"fused"`, `"paper"`, a light rival (`"margin"`, `"disagreement"`, `"squeezing"`),
            or a recipe object such as `PaperRecipe(fft=False)`.
        labels: If given, the recipe is fitted on correctly classified inputs only, as in the
            paper. Calibration always keeps the misclassified, since service has them too.
        budget: For the fused recipe, the forward passes that a verdict may cost. By default 8.
    """
    if not isinstance(history, History):
        raise TypeError(f"Expected a History, got {type(history).__name__}.")
    chosen = RECIPES.get(recipe) if isinstance(recipe, str) else recipe
    if not isinstance(chosen, Recipe):
        raise ValueError(f"Unknown recipe {recipe!r}. Use one of {list(RECIPES)}, or a Recipe.")
    if budget is not None:
        if not isinstance(chosen, FusedRecipe):
            raise ValueError("Only the fused recipe takes a budget. For others, use History.keep.")
        chosen = replace(chosen, budget=budget)
    if (placement := history.placement) is not None:
        detector = fit(history.keep(), benign, frr, key, recipe=chosen, labels=labels)
        return detector.shard(
            placement.mesh, checkpoints=placement.checkpoints, batch=placement.batch
        )
    benign, uneven = (
        spool(benign) if is_stream(benign) else (jax.device_get(as_arrays(benign)), False)
    )
    needed = 2 * max(calibration.scores_needed(frr), _FEWEST_TO_FIT)
    if count(benign) < needed:
        raise ValueError(
            f"A false-rejection rate of {frr} needs at least {needed} benign inputs, "
            f"{needed // 2} of them for calibration; got {count(benign)}."
        )
    padding = find_padding(benign, history.target)
    require_even(uneven, padding)
    spec = InputSpec.of(benign, padding)

    def rows(which: np.ndarray) -> PyTree:
        x = spec.cast(take(benign, which))
        return x if padding is None else jax.device_get(padding.blank(x))

    every = np.arange(count(benign))
    require_finite(in_batches(lambda i: finite_rows(rows(i)), every), "hold NaN or infinity")
    outputs = in_batches(lambda i: history.target(rows(i)), every)
    history.task.validate(outputs)
    require_finite(finite_rows(outputs), "make the model return NaN or infinity")
    _require_independent_rows(history, rows(every[:8]))

    split_key, fit_key = jax.random.split(as_key(key))
    rng = numpy_rng(split_key)
    row_bytes = sum(leaf[:1].nbytes for leaf in jax.tree.leaves(benign))
    most = max(_FEWEST_TO_FIT, min(_MOST_TO_FIT, _MOST_BYTES_TO_FIT // row_bytes))
    to_fit, to_calibrate = calibration.split(benign, rng, most)
    if labels is not None:
        to_fit = to_fit[np.asarray(history.task.correct(outputs, labels))[to_fit]]
        if len(to_fit) < _FEWEST_TO_FIT:
            raise ValueError(f"The model gets only {len(to_fit)} labels right: too few to fit on.")
    sample = rows(rng.permutation(to_fit))
    history, scorer = chosen.fit(history, sample, fit_key, padding)

    # Calibrating through the detector itself compiles the very program that gives verdicts.
    blank, zero = jnp.zeros(len(to_calibrate)), jnp.zeros(())
    detector = Detector(history, scorer, blank, zero, zero, made_up(sample, padding, rng), spec)
    scores = in_batches(lambda i: detector.score(take(benign, i)), to_calibrate)
    return detector.calibrated_on(scores, frr)


def _require_independent_rows(history: History, benign: PyTree) -> None:
    among_others, among_copies = (
        take(history.target(take(benign, rows)), 0) for rows in (np.arange(8), np.zeros(8, int))
    )
    if not agree(among_others, among_copies):
        raise ValueError(
            "The model's output for an input depends on the rest of its batch, so it seems to be "
            "in training mode. Make `apply` use running averages and no dropout."
        )
