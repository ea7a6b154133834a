"""Dividing classes among train, val and test: by seed, or by the user's lists."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from metalearn_jax.data.episodes import random_stream
from metalearn_jax.data.layouts.folders import entries
from metalearn_jax.data.listing import SPLITS, Listing, Members, name_key, split_named
from metalearn_jax.data.tables import class_keys, read_rows, read_text, value_by_class
from metalearn_jax.errors import InputError

Partition = dict[str, str]
"""The split of each class that is used."""

# miniImageNet's proportions, but never too few classes for a 5-way task if there are enough.
_SHARES = {"val": 0.16, "test": 0.2}
_USUAL_WAYS = 5


def pooled(listings: Sequence[Listing]) -> Listing:
    """All the classes. One that stands in several listings gets the pictures of each."""
    if len(listings) == 1:
        return listings[0]

    found: dict[str, list[Members]] = {}
    for listing in listings:
        for name, members in listing.items():
            found.setdefault(name, []).append(members)

    def joined(pieces: list[Members]) -> Members:
        return pieces[0]._replace(
            pictures=lambda: itertools.chain.from_iterable(piece.pictures() for piece in pieces)
        )

    return {name: joined(found[name]) for name in sorted(found)}


def by_seed(
    classes: Sequence[str], seed: int, held_out: Sequence[str] = ("test", "val")
) -> Partition:
    """Holds classes out of training at random."""
    if len(classes) <= len(held_out):
        raise InputError(f"The data has {len(classes)} classes, too few to split; add classes.")
    shuffled = iter(random_stream(seed, "partition").permutation(len(classes)))
    partition = dict.fromkeys(classes, "train")
    fewest = min(_USUAL_WAYS, len(classes) // (len(held_out) + 1))
    for split in held_out:
        for index in itertools.islice(shuffled, max(round(_SHARES[split] * len(classes)), fewest)):
            partition[classes[index]] = split
    return partition


def with_validation(partition: Partition) -> Partition:
    """Holds some training classes out, if the partition has none for validation."""
    training = [name for name, split in partition.items() if split == "train"]
    if "val" in partition.values() or not training:
        return partition
    return partition | by_seed(training, 0, held_out=["val"])


def class_lists(path: Path) -> list[Path]:
    """The table at `path`, or a folder's `train.txt`, `val.txt` and `test.txt` if it has all."""
    if not path.is_dir():
        return [path] if path.exists() else []
    found = {
        split_named(Path(entry).stem): Path(entry)
        for entry in entries(path)
        if entry.name.casefold().endswith(".txt")
    }
    return [found[split] for split in SPLITS] if found.keys() >= set(SPLITS) else []


def by_lists(classes: Sequence[str], lists: Sequence[Path]) -> Partition:
    """Follows what `class_lists` found. A class that is not listed is left out."""
    if len(lists) == 1:
        return _by_table(classes, lists[0])
    by_key: dict[str, list[str]] = {}
    for name in classes:
        for key in set(class_keys(name)):
            by_key.setdefault(key, []).append(name)
    partition: Partition = {}
    for split, path in zip(SPLITS, lists, strict=True):
        for line in filter(str.strip, read_text(path).splitlines()):
            found = by_key.get(name_key(line), [])
            if len(found) != 1:
                raise InputError(
                    f"{path} lists {line.strip()!r}, which names {len(found)} classes of the data; "
                    f"write one class a line, such as {classes[0]!r}."
                )
            if partition.setdefault(found[0], split) != split:
                raise InputError(
                    f"{found[0]!r} is listed for both {partition[found[0]]} and {split}; keep one."
                )
    return partition


def _by_table(classes: Sequence[str], table: Path) -> Partition:
    partition = {}
    for name, value in zip(classes, value_by_class(table, classes, "split"), strict=True):
        if split := split_named(value or ""):
            partition[name] = split
        elif value:
            raise InputError(f"{table} puts {name!r} in {value!r}; use {', '.join(SPLITS)}.")
    if not partition:
        raise InputError(f"{table} lists none of the classes; write rows of class,split.")
    known = {key for name in classes for key in class_keys(name)}
    for number, row in enumerate(read_rows(table, lambda cell: name_key(cell) in known), start=1):
        others = [cell for cell in row if cell and not split_named(cell)]
        if others and any(map(split_named, row)) and known.isdisjoint(map(name_key, row)):
            raise InputError(
                f"Row {number} of {table} lists {others[0]!r}, which is no class of the data; "
                "correct it, or remove the row."
            )
    return partition
