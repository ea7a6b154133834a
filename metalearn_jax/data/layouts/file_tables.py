"""A table of file and label beside a folder of images."""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from metalearn_jax.data.layouts.folders import IMAGE_SUFFIXES, image_files, tree_stamp
from metalearn_jax.data.listing import (
    SPLITS,
    Listing,
    Members,
    Part,
    Picture,
    composed,
    file_stamp,
    name_key,
    parent_class,
    split_named,
)
from metalearn_jax.data.tables import SEPARATORS, read_rows, titles
from metalearn_jax.errors import InputError

_LABEL_TITLES = ("label", "labels", "class", "classname", "labelname", "category")
_TITLE_ROWS = 10
_SPLIT_TITLES = ("split", "set", "subset")
# Ravi and Larochelle's name for an ImageNet image: its class and its position there, from 1.
_BY_POSITION = re.compile(r"(n\d{8})(\d{8})\.jpg")
_IMAGENET_FILE = re.compile(r"(n\d{8})_(\d+)")

_Labels = dict[str | None, dict[str, str]]
"""For each split, the label of each file."""


def table_parts(tables: Sequence[tuple[str | None, Path]], images: Path) -> list[Part]:
    """One table for each split, or one for all with an optional `split` column."""
    files = _Files(images)
    images_stamp = functools.cache(lambda: tree_stamp(images))
    labels = functools.cache(lambda table: _read_labels(table, files))

    def part(split: str | None, table: Path, found: Callable[[], dict[str, str]]) -> Part:
        read = functools.cache(lambda: _by_class(found()))
        return Part(split, lambda: [file_stamp(table), images_stamp()], read)

    def every_row(table: Path) -> dict[str, str]:
        return {file: label for rows in labels(table).values() for file, label in rows.items()}

    parts = []
    for split, table in tables:
        if split:
            parts.append(part(split, table, functools.partial(every_row, table)))
        else:
            parts += [part(name, table, rows.copy) for name, rows in labels(table).items()]
    return parts


def contradicts_folders(table: Path) -> bool:
    """Whether it labels the images beside it, and its classes are not their folders."""
    try:
        labels = _read_labels(table, _Files(table.parent))
    except InputError:  # Then it is something else, such as notes.
        return False
    rows = (row for split in labels.values() for row in split.items())
    pairs = {(Path(file).parent, name_key(label)) for file, label in rows}
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))


class _Files:
    """Finds the image that a cell names by the end of its path, in any letter case.

    Only files under the root can be found, wherever a cell points.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = collections.defaultdict(list)
        for path in image_files(self.root):
            name = _steps(path)[-1]
            by_name[name].append(path)
            by_name[name.rpartition(".")[0]].append(path)
        return dict(by_name)

    @functools.cached_property
    def _by_wordnet_id(self) -> dict[str, list[str]]:
        by_id = collections.defaultdict(list)
        for name, paths in self._by_name.items():
            if found := _IMAGENET_FILE.fullmatch(name):
                by_id[found[1]].append((int(found[2]), paths[0]))
        return {name: [path for _, path in sorted(paths)] for name, paths in by_id.items()}

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {_steps(path)[-2] for paths in self._by_name.values() for path in paths}

    def has(self, cell: str) -> bool:
        return cell.casefold().endswith(IMAGE_SUFFIXES) or _steps(cell)[-1] in self._by_name

    def find(self, cell: str, label: str) -> list[str]:
        steps = _steps(cell)
        found = self._by_name.get(steps[-1], [])
        if not found and (position := _BY_POSITION.fullmatch(steps[-1])):
            place = int(position[2])
            return self._by_wordnet_id.get(position[1], [])[place - 1 : place]
        for depth, folder in enumerate(steps[-2::-1], start=2):
            narrower = [path for path in found if _steps(path)[-depth:][0] == folder]
            if not narrower and depth == 2 and folder in self._folders:
                return []  # It is missing from that folder, and these are its namesakes.
            if len(found) == 1 or not narrower:
                break
            found = narrower
        if len(found) > 1:
            exact = [path for path in found if Path(path).name == Path(cell).name]
            found = (
                [path for path in found if _steps(path)[-2] == name_key(label)] or exact or found
            )
        return found


def _steps(path: str) -> list[str]:
    return composed(path).casefold().replace("\\", "/").split("/")


def _read_labels(table: Path, files: _Files) -> _Labels:
    rows = read_rows(table, files.has, SEPARATORS + " ")
    # A header's own cells can equal the stems of files, and so can the labels under it.
    headed = next((n for n, row in enumerate(rows[:_TITLE_ROWS]) if _is_header(row)), -1)
    named = titles(rows[headed]) if headed >= 0 else []
    label_columns = [named.index(title) for title in _LABEL_TITLES if title in named][:1]
    file_column = _file_column(table, rows[headed + 1 :], files, label_columns)
    first = next(
        n
        for n, row in enumerate(rows)
        if n > headed and row[file_column:] and files.has(row[file_column])
    )
    header = next((row for row in rows[:first][::-1] if sum(map(bool, row)) > 1), [])
    label_column, split_column = _other_columns(table, titles(header), rows[first:], file_column)

    labels: _Labels = collections.defaultdict(dict)
    for number, row in enumerate(rows[first:], start=first + 1):
        cell, label, split = (
            row[column] if column is not None and column < len(row) else ""
            for column in (file_column, label_column, split_column)
        )
        if row == header or (sum(map(bool, row)) < 2 and not files.has(cell)):
            continue
        where = f"Row {number} of {table}"
        found = files.find(cell, label)
        if len(found) != 1:
            fault = "no image" if not found else f"{len(found)} images"
            raise InputError(
                f"{where} names {cell!r}, which matches {fault} under {files.root}; give its path "
                "there, or set data_dir to the folder of images."
            )
        if not label:
            raise InputError(f"{where} gives {cell!r} no label; add one, or remove the row.")
        if header and any(row[len(header) :]):
            raise InputError(f"{where} has more values than the header; quote those with commas.")
        if split_column is not None and not split_named(split):
            raise InputError(f"{where} has the split {split!r}; use {', '.join(SPLITS)}.")
        earlier = labels[split_named(split)].setdefault(found[0], label)
        if name_key(earlier) != name_key(label):
            raise InputError(f"{where} labels {cell!r} as {label!r}, after {earlier!r}; keep one.")
    return labels


def _is_header(row: list[str]) -> bool:
    names_an_image = any(cell.casefold().endswith(IMAGE_SUFFIXES) for cell in row)
    is_titled = any(title in _LABEL_TITLES for title in titles(row))
    return is_titled and not names_an_image and not any(map(str.isdigit, "".join(row)))


def _file_column(table: Path, rows: list[list[str]], files: _Files, ruled_out: list[int]) -> int:
    # A name with a suffix counts for more: row numbers and labels can equal the stems of files.
    votes: collections.Counter[int] = collections.Counter()
    for row in rows:
        for column, cell in enumerate(row):
            if column not in ruled_out and files.has(cell):
                votes[column] += 3 if cell.casefold().endswith(IMAGE_SUFFIXES) else 1
    if not votes:
        raise InputError(f"{table} names no image under {files.root}; write rows of file,label.")
    (column, most), *others = votes.most_common(2)
    if others and others[0][1] == most:
        raise InputError(f"Two columns of {table} could name the images; keep one, with suffixes.")
    return column


def _other_columns(
    table: Path, header: list[str], rows: list[list[str]], file_column: int
) -> tuple[int, int | None]:
    """The column of the labels, and that of the splits if there is one."""
    split = next((header.index(title) for title in _SPLIT_TITLES if title in header), None)
    filled = {column for row in rows for column, cell in enumerate(row) if cell}
    headed = [header.index(title) for title in _LABEL_TITLES if title in header]
    candidates = headed[:1] or list(filled - {file_column, split})
    if len(candidates) != 1:
        raise InputError(
            f"{table} has {len(candidates)} columns that could hold the label; head one 'label', "
            "and quote values that contain the separator."
        )
    return candidates[0], split


def _file_order(path: str) -> tuple[int, str]:
    """By name, as in class folders; ImageNet's own files by number, as in Ravi's tables."""
    found = _IMAGENET_FILE.fullmatch(Path(path).stem)
    return int(found[2]) if found else 0, composed(path)


def _by_class(labels: dict[str, str]) -> Listing:
    """Spellings of a label that differ in case or spacing are one class, under the commonest."""
    names: dict[str, str] = {}
    for label, _ in collections.Counter(labels.values()).most_common():
        names.setdefault(name_key(label), composed(label))
    files = collections.defaultdict(list)
    for file in sorted(labels, key=_file_order):
        files[names[name_key(labels[file])]].append(file)
    # Numbers go in their own order, as they do in the layouts that store them as numbers.
    order = sorted(files, key=int) if all(map(str.isdecimal, files)) else sorted(files)
    return {
        name: Members(functools.partial(map, Picture, files[name]), parent_class(name))
        for name in order
    }
