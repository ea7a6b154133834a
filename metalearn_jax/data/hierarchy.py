"""Superclasses from a class,superclass table."""

import csv
import dataclasses
import io
import unicodedata
from collections.abc import Collection
from pathlib import Path

from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.errors import InputError

_SEPARATORS = ",;\t|"
_LARGEST_TABLE_BYTES = 64 * 2**20


def with_hierarchy(images: ImageSet, table: Path) -> ImageSet:
    """Takes the superclasses of `images` from a table; a class that it omits has none.

    A nested class may be listed by its path or by its last folder. Letter case is ignored, and so
    are rows that name no class, such as a title.
    """
    keys = [(_key(name), _key(name.rpartition("/")[2])) for name in images.classes]
    found = _read_table(table, {key for pair in keys for key in pair})
    superclasses = tuple(found.get(path, found.get(leaf)) for path, leaf in keys)
    return dataclasses.replace(images, superclasses=superclasses)


def _read_table(table: Path, classes: Collection[str]) -> dict[str, str]:
    if not table.is_file():
        raise InputError(f"The hierarchy {table} is not a file; give a class,superclass table.")
    if table.stat().st_size > _LARGEST_TABLE_BYTES:
        raise InputError(f"{table} is larger than 64 MiB; give a class,superclass table.")
    try:
        text = table.read_text(encoding="utf-8-sig")
        readings = [
            [
                [_key(cell) for cell in row]
                for row in csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True)
            ]
            for mark in _SEPARATORS
        ]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{table} is not UTF-8 CSV text; save it as 'CSV UTF-8'.") from error
    rows = max(readings, key=lambda rows: sum(cell in classes for row in rows for cell in row))

    columns: list[int] | None = None
    superclasses: dict[str, str] = {}
    for number, row in enumerate(rows, start=1):
        titles = ["".join(filter(str.isalpha, cell)) for cell in row]
        if "class" in titles and "superclass" in titles:
            columns = [titles.index("class"), titles.index("superclass")]
            continue
        cells = [row[i] for i in columns if i < len(row)] if columns else list(filter(None, row))
        if len(cells) < 2 or cells[0] not in classes or not cells[1]:
            continue
        if len(cells) > 2:
            raise InputError(
                f"Row {number} of {table} has {len(cells)} values; keep two columns, or head the "
                "right ones 'class' and 'superclass'."
            )
        name, superclass = cells
        if superclasses.setdefault(name, superclass) != superclass:
            raise InputError(
                f"Row {number} of {table} puts {name!r} in {superclass!r}, but it is already in "
                f"{superclasses[name]!r}; keep one."
            )
    return superclasses


def _key(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
