"""Monthly land temperatures (Berkeley Earth). The first column after the date is forecast."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from experiments.data.splits import Part, Splits

_STEPS = 3


def load(path: Path, in_time_order: bool) -> Splits:
    """Windows of three months, with each column scaled to 0..1.

    In time order the parts have the paper's shares. Otherwise whole years are dealt at random, and
    no window crosses from one part into another.
    """
    try:
        cells = np.loadtxt(path, str, delimiter=",", skiprows=1, encoding="utf-8-sig")
        years, values = cells[:, 0].astype("U4").astype(int), cells[:, 1:].astype(np.float32)
    except (OSError, IndexError, ValueError) as error:
        raise ValueError(f"Cannot read {path} as a date and columns of numbers: {error}") from error
    values = (values - values.min(axis=0)) / np.ptp(values, axis=0)
    windows = sliding_window_view(values, _STEPS + 1, axis=0).swapaxes(1, 2)
    whole = Part(windows[:, :-1], windows[:, -1, :1])
    if in_time_order:
        places, cuts = (np.arange(len(windows)) + 0.5) / len(windows), (1459, 1824, 1824)
        return Splits.dealt(
            "Temperatures, in time order", whole, places, tuple(np.divide(cuts, 1924))
        )
    shares = 0.4, 0.75, 0.8
    places = np.random.default_rng(0).random(np.ptp(years) + 1)[years - years.min()]
    split = np.digitize(places, shares)
    inside = split[:-_STEPS] == split[_STEPS:]
    return Splits.dealt(
        "Temperatures, years dealt", whole.rows(inside), places[_STEPS:][inside], shares
    )
