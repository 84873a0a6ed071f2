"""A CSV file of numbers, one input per row, as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np

from trait_jax import limits
from trait_jax.readers import numbers
from trait_jax.readers.loaded import Expected, Loaded

Row = tuple[int, list[str]]
"""A line number and its cells."""

_DELIMITERS = ("\t", ";", "|", ",", " ")
_SAMPLE_ROWS = 200


def read_table(path: Path, expected: Expected) -> Loaded:
    limits.require(path.stat().st_size, limits.CSV_BYTES, path)
    text = str(charset_normalizer.from_path(path).best() or "")
    try:
        return _read(re.split(r"\r\n?|\n", text), expected)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}.") from error


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank, without empty cells at their ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _delimiter(lines: list[str]) -> str:
    """The first under which most rows split, and into some number."""
    for delimiter in _DELIMITERS:
        rows = [cells for _, cells in islice(_rows(lines, delimiter), _SAMPLE_ROWS)]
        rows = [cells for cells in rows if not all(numbers.is_text(cell) for cell in cells if cell)]
        if 2 * sum(len(cells) > 1 for cells in rows) > len(rows):
            return delimiter
    return ","


def _is_words(cells: list[str]) -> bool:
    return all(numbers.is_text(cell) for cell in cells if cell)


def _is_comment(cells: list[str]) -> bool:
    """A cell such as #N/A or #12 is no comment, and its row must not be lost."""
    return re.match(r"#(\s|$)", cells[0]) is not None


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0]


def _header_and_body(rows: list[Row], expected: Expected) -> tuple[list[str], list[Row]]:
    """Titles above the header, comments, and one-cell notes under the table are not data."""
    data = [row for row in rows if not _is_comment(row[1])]
    start = next((line for line, cells in data if not _is_words(cells)), None)
    if start is None:
        raise ValueError("it has no rows of numbers")
    above, body = [row for row in rows if row[0] < start], [row for row in data if row[0] >= start]
    width = _usual_width(body)
    while width > 1 and len(body[-1][1]) == 1 and _is_words(body[-1][1]):
        body.pop()

    first = body[0][1]
    counted = [cell for cell in first if cell and cell != expected.label]
    if len(counted) > 1 and counted == list(map(str, range(len(counted)))) and len(body) > 1:
        # The header that pandas writes for unnamed columns.
        if len(counted) < 5 and all(cell.isdecimal() for _, cells in body for cell in cells):
            raise ValueError(f"line {body[0][0]} may be a header or data; give the columns names")
        return first, body[1:]
    if full := {line: cells for line, cells in above if len(cells) >= width}:
        line = max(full)
        header = full.get(line - 1, full[line])  # Of two such lines, the second holds units.
        return [header[0].lstrip("# "), *header[1:]], body
    return [], body


def _read(lines: list[str], expected: Expected) -> Loaded:
    delimiter = _delimiter(lines)
    header, body = _header_and_body(list(_rows(lines, delimiter)), expected)
    width = len(header) or _usual_width(body)
    for line, cells in body:
        if len(cells) > width or (
            len(cells) < width and lines[line - 1].count(delimiter) < width - 1
        ):
            raise ValueError(f"line {line} has {len(cells)} values where others have {width}")
        cells += [""] * (width - len(cells))

    names, columns = _columns(header, body, expected)
    wanted = ((line, cells[column]) for line, cells in body for column in columns)
    decimal = expected.decimal or numbers.decimal_mark(wanted, delimiter)
    values = np.empty((len(body), len(columns)), np.float32)
    for row, (line, cells) in enumerate(body):
        parsed = [numbers.parse(cells[column], decimal) for column in columns]
        if None in parsed:
            column = columns[parsed.index(None)]
            name = repr(header[column]) if header else column + 1
            raise ValueError(
                f"line {line} has {cells[column]!r} in column {name}, which is not a number"
            )
        values[row] = parsed
    if expected.label:
        return Loaded(values[:, :-1], values[:, -1], columns=names)
    return Loaded(values, columns=names)


def _columns(
    header: list[str], body: list[Row], expected: Expected
) -> tuple[tuple[str, ...], list[int]]:
    """The inputs' column names; and their places, followed by the label's."""
    if not header:
        if expected.label:
            raise ValueError(f"it has no header in which to find {expected.label!r}")
        return (), [c for c in range(len(body[0][1])) if c or any(cells[0] for _, cells in body)]

    def plain(name: str) -> str:
        return " ".join(name.casefold().split())

    # A column without a name is a row index, or an empty margin.
    named = [(plain(name), c) for c, name in enumerate(header) if name and name != "Unnamed: 0"]
    if repeated := [
        name for name, count in Counter(name for name, _ in named).items() if count > 1
    ]:
        raise ValueError(f"the column {repeated[0]!r} stands twice")
    places, label = dict(named), [plain(expected.label)] if expected.label else []
    fitted = expected.detector.spec.columns if expected.detector else ()
    names = fitted or tuple(name for name in places if name not in label)
    if missing := [name for name in (*names, *label) if name not in places]:
        raise ValueError(f"it lacks the columns {missing[:5]}; it has {list(places)[:20]}")
    return names, [places[name] for name in (*names, *label)]
