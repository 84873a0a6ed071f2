"""Runs the manual's Python, page after page, as a reader would."""

import re
from pathlib import Path

import trait_jax as tj

ROOT = Path(__file__).parents[1]
PAGES = ["docs/guard-your-model.md", "README.md", "docs/serving.md", "docs/attack-research.md"]


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("secrets.randbits", lambda _: 0)  # The manual draws fresh keys.
    names = {"__name__": "manual"}
    for page in PAGES:
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert blocks
        for block in blocks:
            exec(compile(block, page, "exec"), names)
    assert names["report"].attacks["PGD"].detected.interval[0] > 4 * names["report"].preset_frr
    assert names["score_after"] < names["score_before"]


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text()
    assert [
        name
        for name in (*tj.__all__, *tj.attacks.__all__)
        if not re.search(rf"`[\w.]*\b{name}\b", reference)
    ] == []


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("checkpoints/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert (
        links
        and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    )
