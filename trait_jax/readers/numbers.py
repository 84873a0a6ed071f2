"""Numbers as spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable

_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_MISSING, float("nan"))
_LEDGER_NEGATIVE = re.compile(r"\((\d.*)\)|(\d.*)-")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '\u2019]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def parse(cell: str, decimal: str) -> float | None:
    """The cell's value with this decimal mark, NaN if it is missing, or None if it is text."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").lower()
    if negative := _LEDGER_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if text in _WORDS:
        return _WORDS[text]
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d+\-{decimal}]", "", text)
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def is_text(cell: str) -> bool:
    return parse(cell, ".") is None and parse(cell, ",") is None


def decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str) -> str:
    """The mark that the first telling cell shows. `cells` come with their line numbers."""
    open_question = None
    for line, cell in cells:
        if "." not in cell and "," not in cell:
            continue
        with_point, with_comma = parse(cell, "."), parse(cell, ",")
        if (with_point is None) != (with_comma is None):
            return "," if with_point is None else "."
        # A bare point is a decimal point, except among semicolons, which suggest otherwise.
        if with_point != with_comma and ("," in cell or delimiter == ";"):
            open_question = open_question or f"line {line}: {cell} is {with_point} or {with_comma}"
    if open_question:
        raise ValueError(f"{open_question}; name the decimal mark with --decimal")
    return "."
