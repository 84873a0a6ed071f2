"""What `evaluate` measured, as data, JSON and a page."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trait_jax.arrays import PyTree
from trait_jax.evaluation.metrics import Rate, auc


@dataclass(frozen=True, repr=False)
class Outcome:
    """A set of inputs before the detector. For an attack, the arrays hold its successes only.

    Attributes:
        success: How many of the correctly handled inputs the attack fooled the model on.
        signals: Each feature that is one number per input.
        trajectories: The synthetic losses of the first few.
    """

    success: Rate
    inputs: PyTree
    scores: np.ndarray
    rejected: np.ndarray
    signals: dict[str, np.ndarray]
    trajectories: np.ndarray

    @property
    def detected(self) -> Rate:
        return Rate.of(self.rejected)

    @property
    def evaded(self) -> Rate:
        """Fooled and accepted, out of all the inputs that were attacked."""
        return Rate(int((~self.rejected).sum()), self.success.total)


def _as_json(rate: Rate) -> dict[str, Any]:
    value = rate.value if rate.total else None
    return {"rate": value, "count": rate.count, "total": rate.total, "interval": rate.interval}


@dataclass(frozen=True, repr=False)
class Report:
    preset_frr: float
    benign: Outcome
    attacks: dict[str, Outcome]
    adaptive: Outcome | None
    eps: float | None
    tolerance: float | None
    cost: dict[str, float]

    @property
    def frr(self) -> Rate:
        """The measured false-rejection rate."""
        return self.benign.detected

    def fired(self, outcome: Outcome) -> dict[str, Rate]:
        """How often each signal is above its benign 99th percentile."""
        usual = {name: np.quantile(values, 0.99) for name, values in self.benign.signals.items()}
        return {name: Rate.of(values > usual[name]) for name, values in outcome.signals.items()}

    def to_dict(self) -> dict[str, Any]:
        return {
            "preset_frr": self.preset_frr,
            "measured_frr": _as_json(self.frr),
            "eps": self.eps,
            "tolerance": self.tolerance,
            "attacks": {
                name: {
                    "success": _as_json(outcome.success),
                    "detected": _as_json(outcome.detected),
                    "auc": auc(self.benign.scores, outcome.scores) if len(outcome.scores) else None,
                    "fired": {s: _as_json(rate)["rate"] for s, rate in self.fired(outcome).items()},
                }
                for name, outcome in self.attacks.items()
            },
            "adaptive": self.adaptive and {"fooled_and_accepted": _as_json(self.adaptive.evaded)},
            "cost": self.cost,
        }

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write `report.html`, which needs no other file, and `report.json`. Returns the first."""
        from trait_jax.evaluation.page import render  # Matplotlib is slow to import.

        folder, page = Path(directory).expanduser(), render(self)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.json").write_text(json.dumps(self.to_dict(), indent=1) + "\n")
        (folder / "report.html").write_text(page, encoding="utf-8")
        return folder / "report.html"

    def __repr__(self) -> str:
        lines = [f"Benign inputs rejected: {self.frr}%, for a preset {100 * self.preset_frr:g}%"]
        for name, outcome in self.attacks.items():
            lines.append(
                f"{name}: {outcome.detected}% of {outcome.success.count} successes detected"
            )
        if self.adaptive:
            lines.append(f"An attacker who has the detector gets {self.adaptive.evaded}% past it")
        return "\n".join(lines)
