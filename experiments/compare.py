"""The default beside its rivals: `python -m experiments.compare`.

All meet the same model, inputs, attacks and calibration. Each rival first gets the best of its
candidate settings, judged on attacks on the tuning split.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

import trait_jax as tj
from experiments import fitting
from experiments.cache import SCORING_CODE, digest
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, say, table
from experiments.image_rows import TABLE_I
from experiments.report import mean
from experiments.rivals import contranet, nic
from experiments.runner import Sizes, attack_all
from trait_jax.arrays import in_batches
from trait_jax.compiling import jit
from trait_jax.recipes import DisagreementRecipe, Scorer, SqueezingRecipe

_FRRS = 0.01, 0.05
_TUNING = 100, 1000
"""Inputs for each attack, and benign ones."""

_PUBLISHED = {
    "paper's recipe": "mean 98.65 at 1% and 99.21 at 5%, on ResNet18",
    "NIC": "96.33 on PGD at 5%, as rerun in the TRAIT paper",
    "ContraNet (small)": "98.40 on PGD at 5%, as rerun in the TRAIT paper",
    "Feature Squeezing": "not given: the TRAIT paper does not rerun it",
    "SPTD": "none: it was made for selective prediction",
}


@dataclass(frozen=True)
class Settings(Sizes, Victim):
    """Run the rivals on the paper's ten rows, at 1 and 5% FRR."""

    rival_epochs: int = 10
    """For ContraNet's networks."""


@dataclass(frozen=True, eq=False)
class _Ready:
    """A recipe whose scorer is fitted already, so that `fit` only calibrates it."""

    scorer: Scorer

    def fit(self, history: tj.History, *_: Any) -> tuple[tj.History, Scorer]:
        return history, self.scorer


@jit
def _score(history: tj.History, scorer: Scorer, x: jax.Array) -> jax.Array:
    return scorer(history, x).score


def _best(
    history: tj.History, candidates: Iterable[tuple[str, Scorer]], tuning: list[np.ndarray]
) -> tuple[str, Scorer]:
    """`tuning` is benign inputs, and then each attack's."""

    def detection(candidate: tuple[str, Scorer]) -> float:
        scores = np.asarray(
            in_batches(partial(_score, history, candidate[1]), np.concatenate(tuning))
        )
        benign, *attacks = np.split(scores, np.cumsum(list(map(len, tuning)))[:-1])
        cuts = np.quantile(benign, 1 - np.array(_FRRS))
        return float(np.mean([(a[:, None] > cuts).mean() for a in attacks if len(a)]))

    return max(candidates, key=detection)


def compare(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    rows = [row for row in TABLE_I if not settings.rows or row.name in settings.rows]
    sets = {n: a.inputs for n, a in attack_all(history, splits.reporting, rows, settings).items()}
    quick = [row for row in rows if not row.slow and "16" not in row.name]
    guides = attack_all(history, splits.tuning, quick, replace(settings, inputs=_TUNING[0]))
    tuning = [splits.tuning.x[-_TUNING[1] :], *(a.inputs for a in guides.values())]

    def light(recipes: Iterable[Any]) -> Iterator[tuple[str, Scorer]]:
        key = jax.random.key(settings.seed)
        return ((repr(recipe), recipe.fit(history, tuning[0], key, None)[1]) for recipe in recipes)

    rivals: dict[str, Iterable[tuple[str, Any]]] = {
        "NIC": nic.candidates(history, splits.train),
        "ContraNet (small)": contranet.candidates(
            history, splits, settings.rival_epochs, settings.seed, settings.work
        ),
        "Feature Squeezing": light(SqueezingRecipe(b, s / 255) for b in (4, 5) for s in (2, 8)),
        "SPTD": light(map(DisagreementRecipe, (0.5, 2.0, 8.0))),
    }
    everything = sets | {"measured FRR": splits.reporting.x}
    rejected, chosen = {}, {}
    for name, recipe in (
        ("fused (ours)", "fused"),
        ("paper's recipe", "paper"),
        ("margin", "margin"),
    ):
        fit = fitting.fitted(history, splits.benign, recipe, settings)
        rejected[name] = {n: [fit.rejected(x, frr) for frr in _FRRS] for n, x in everything.items()}
    for name, candidates in rivals.items():
        say(f"Tuning and scoring {name}")
        chosen[name], scorer = _best(history, candidates, tuning)
        detector = tj.fit(history, splits.benign.x, key=settings.seed, recipe=_Ready(scorer))
        fit = fitting.Fitted(detector, digest(SCORING_CODE, detector), settings)
        rejected[name] = {n: [fit.rejected(x, frr) for frr in _FRRS] for n, x in everything.items()}

    sections = [
        f"# The default beside its rivals\n\n{model}. % rejected, with exact 95% intervals."
    ]
    for at, frr in enumerate(_FRRS):
        lines: list[list[Any]] = [[n, *(r[n][at] for r in rejected.values())] for n in everything]
        lines.insert(-1, ["**Mean**", *(mean([r[n][at] for n in sets]) for r in rejected.values())])
        sections += [f"## At {frr:.0%} FRR", table(["attack", *rejected], lines)]
    lines = [[name, chosen.get(name, "defaults"), claim] for name, claim in _PUBLISHED.items()]
    sections += [
        "## Settings, and published figures",
        table(["detector", "chosen on the tuning split", "published for CIFAR-10"], lines),
        "\n\n".join(" ".join(str(module.__doc__).split()) for module in (nic, contranet)),
    ]
    results = {"about": provenance(settings), "frrs": _FRRS, "chosen": chosen, "rejected": rejected}
    publish(settings.folder("compare"), results, "\n\n".join(sections))


if __name__ == "__main__":
    main(compare, Settings)
