"""Text tables as people save them."""

import csv
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from metalearn_jax.data.containers import check_download
from metalearn_jax.data.listing import name_key
from metalearn_jax.errors import InputError

SEPARATORS = ",;\t|"
_LARGEST_TABLE_MIB = 256


def read_text(path: Path) -> str:
    if path.stat().st_size > _LARGEST_TABLE_MIB * 2**20:
        raise InputError(f"{path} is larger than {_LARGEST_TABLE_MIB} MiB, the limit of a table.")
    check_download(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 CSV text; save it as 'CSV UTF-8'.") from error


def read_rows(
    path: Path, is_expected: Callable[[str], object], separators: str = SEPARATORS
) -> list[list[str]]:
    """The rows of a table, split at whichever separator gives most rows with an expected cell."""
    text = read_text(path)

    def rows(mark: str) -> Iterator[list[str]]:
        for row in csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True):
            yield [cell.strip() for cell in row]

    def fit(mark: str) -> int:
        return sum(len(row) > 1 and any(map(is_expected, row)) for row in rows(mark))

    try:
        return list(rows(max((mark for mark in separators if mark in text), key=fit, default=",")))
    except csv.Error as error:
        raise InputError(f"{path} is not UTF-8 CSV text ({error}); check its quotes.") from error


def titles(row: Sequence[str]) -> list[str]:
    return ["".join(filter(str.isalpha, name_key(cell))) for cell in row]


def value_by_class(table: Path, classes: Sequence[str], column: str) -> list[str | None]:
    """Looks each class up in a table of class and `column`; None for a class that it omits.

    A nested class may be listed by its path or by its last folder. Letter case is ignored, and so
    are rows that name no class, such as a title.
    """
    keys = [class_keys(name) for name in classes]
    found = _read_values(table, {key for pair in keys for key in pair}, column)
    return [found.get(path, found.get(leaf)) for path, leaf in keys]


def class_keys(name: str) -> tuple[str, str]:
    return name_key(name), name_key(name.rpartition("/")[2])


def _read_values(table: Path, classes: Collection[str], column: str) -> dict[str, str]:
    if not table.is_file():
        raise InputError(f"{table} is not a file; give a class,{column} table.")
    columns: list[int] | None = None
    values: dict[str, str] = {}
    for number, row in enumerate(read_rows(table, lambda cell: name_key(cell) in classes), start=1):
        header, row = titles(row), list(map(name_key, row))
        if "class" in header and column in header:
            columns = [header.index("class"), header.index(column)]
            continue
        cells = [row[i] for i in columns if i < len(row)] if columns else list(filter(None, row))
        if len(cells) < 2 or cells[0] not in classes or not cells[1]:
            continue
        if len(cells) > 2:
            raise InputError(
                f"Row {number} of {table} has {len(cells)} values; keep two columns, or head the "
                f"right ones 'class' and '{column}'."
            )
        name, value = cells
        if values.setdefault(name, value) != value:
            raise InputError(
                f"Row {number} of {table} puts {name!r} in {value!r}, but it is already in "
                f"{values[name]!r}; keep one."
            )
    return values
