"""The runner's results as Markdown tables."""

from typing import Any

import numpy as np

from experiments.command import table
from trait_jax.evaluation.metrics import Rate

FRRS = (0.01, 0.03, 0.05)
BENIGN = "Benign, unchanged"

_DETECTORS = {
    "fused": "fused (ours)",
    "paper": "paper's recipe",
    "described": "paper's, own radius",
    "margin": "margin",
    "disagreement": "SPTD",
    "squeezing": "Feature Squeezing",
}
_GROUPS = {
    "paper": "The paper's Table I",
    "common": "Common attacks",
    "weak": "At the paper's eps",
    "faint": "Faint attacks",
    "further": "Further families, which guided the probes",
    "other": "Other attacks",
    "held-out": "Families kept out of rehearsal and tuning",
}
Results = dict[str, Any]


def mean(rates: list[Rate]) -> str:
    values = [rate.value for rate in rates if rate.total]
    return f"{100 * np.mean(values):.1f}" if values else "-"


def _groups(results: Results) -> dict[str, list[str]]:
    attacks = results["attacks"]
    names = {g: [name for name in attacks if attacks[name]["group"] == g] for g in _GROUPS}
    return {group: rows for group, rows in names.items() if rows}


def _benign(results: Results) -> list[str]:
    return [name for name in results["rejected"]["fused"] if name not in results["attacks"]]


def _claim(results: Results, names: list[str], at: int) -> str:
    claims = [results["attacks"].get(name, {}).get("claim") for name in names]
    known = all(claim and at < len(claim) for claim in claims)
    return f"{np.mean([claim[at] for claim in claims]):.2f}" if known else ""


def _success(attack: dict[str, Any] | None) -> str:
    if attack is None:
        return ""
    changed = attack["median_distance"].get("words changed")
    return f"{attack['success']} of {attack['success'].total}" + (
        f", changing {changed:.0%} of words" if changed else ""
    )


def _detection(results: Results, names: list[str], all_frrs: bool) -> str:
    """A line for each row and FRR, then their mean, then the measured FRR."""
    columns = {
        d: rates for d in _DETECTORS if names[0] in (rates := results["rejected"].get(d, {}))
    }
    claimed = bool(_claim(results, names, 0))
    lines = []
    for label, members in (
        *((name, [name]) for name in names),
        ("**Mean**", names),
        (BENIGN, [BENIGN]),
    ):
        for at, frr in enumerate(results["about"]["frrs"][: None if all_frrs else 1]):
            first = [label, _success(results["attacks"].get(label))] if at == 0 else ["", ""]
            cells = [
                c[label][at] if label in c else mean([c[m][at] for m in members])
                for c in columns.values()
            ]
            lines.append(
                [*first, f"{100 * frr:g}%", *cells, *[_claim(results, members, at)] * claimed]
            )
    header = ["attack", "attack's success", "FRR", *map(_DETECTORS.__getitem__, columns)]
    return table(header + [f"paper's claim ({results['about']['claimed_on']})"] * claimed, lines)


def summary(results: Results) -> str:
    """The headline figures, at 1% FRR."""
    fused, paper = (results["rejected"][recipe] for recipe in ("fused", "paper"))
    lines: list[list[Any]] = []
    for group, names in _groups(results).items():
        if group == "paper":
            lines += [
                [name, fused[name][0], paper[name][0], _claim(results, [name], 0)] for name in names
            ]
        means = (mean([rates[name][0] for name in names]) for rates in (fused, paper))
        lines.append(
            [f"**{_GROUPS[group]}**, mean of {len(names)}", *means, _claim(results, names, 0)]
        )
    if left_out := results.get("left_out"):
        overall = mean([row["rejected"] for row in left_out.values()])
        lines.append(
            [
                f"**Each row's family left out of rehearsal**, mean of {len(left_out)}",
                overall,
                "",
                "",
            ]
        )
    for name in _benign(results):
        label = name if name == BENIGN else f"Benign: {name}"
        lines.append([label, fused[name][0], paper[name][0], ""])
    return table(
        ["rejected, % (95% interval)", "fused (ours)", "paper's recipe", "paper's claim"], lines
    )


def _ablation(results: Results) -> str:
    groups, benign = _groups(results), _benign(results)
    lines = [
        [
            variant,
            *(mean([rates[n] for n in names]) for names in groups.values()),
            *(mean([rates[n]]) for n in benign),
        ]
        for variant, rates in results["ablation"].items()
    ]
    return table(["variant", *groups, *benign], lines)


def markdown(results: Results) -> str:
    about = results["about"]
    maker = "ART" if about["attacks"] == "art" else "trait-jax"
    sections = [
        f"# {about['data']}: {about['model']}",
        f"{about['checkpoints']} checkpoints; {about['quality']}; {about['benign']} "
        f"benign inputs to fit and calibrate; attacks by {maker}. Figures are % rejected, with "
        "exact 95% intervals. Detection counts successful attacks only. FRR is the preset rate.",
        *filter(None, [about["remarks"]]),
    ]
    for group, names in _groups(results).items():
        sections += [
            f"## {_GROUPS[group]}",
            _detection(results, names, all_frrs=group in ("paper", "common")),
        ]
    if left_out := results.get("left_out"):
        lines = [[name, row["family"], row["rejected"]] for name, row in left_out.items()]
        sections += [
            "## A family left out of rehearsal",
            table(["attack", "left out", "fused (ours)"], lines),
        ]
    if "ablation" in results:
        sections += ["## Ablation of the fused recipe, at 1% FRR", _ablation(results)]
    return "\n\n".join([*sections, "## Summary, at 1% FRR", summary(results)])
