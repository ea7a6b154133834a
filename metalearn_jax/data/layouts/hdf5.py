"""Torchmeta's HDF5 files, which hold one array for each class."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metalearn_jax.data.containers import reading
from metalearn_jax.data.decoding import DRAWING_SIZE
from metalearn_jax.data.layouts.arrays import checked_inputs, pictures_of, split_of_file
from metalearn_jax.data.listing import Listing, Members, Part, Picture, file_part, split_named
from metalearn_jax.errors import InputError

HDF5_SUFFIXES = (".hdf5", ".h5")


def hdf5_parts(path: Path) -> list[Part]:
    """`datasets/<class>`, CIFAR's `<coarse>/<fine>`, Omniglot's `<set>/<alphabet>/<character>`."""
    try:
        import h5py
    except ImportError as error:
        raise InputError(f"Reading {path} needs h5py; run `pip install h5py`.") from error
    arrays: list[str] = []
    with reading(path), h5py.File(path) as file:
        file.visititems(lambda key, item: arrays.append(key) if hasattr(item, "dtype") else None)
        if not arrays or not all("/" in key for key in arrays):
            raise InputError(
                f"it has an unknown layout, with the keys {', '.join(list(file)[:10])}."
            )
    is_omniglot = all(key.count("/") == 2 and key.startswith("images_") for key in arrays)

    def pictures(key: str) -> Iterator[Picture]:
        with reading(path), h5py.File(path) as file:
            if file[key].external or file[key].is_virtual:
                raise InputError(f"{key} points to another file; copy the data in.")
            content: Any = file[key][()]
        inputs = checked_inputs(list(content) if content.dtype == object else content, str(path))
        # Torchmeta inverts Omniglot. Undoing that gives the pixels of the other layouts.
        return pictures_of(
            255 - inputs if is_omniglot else inputs, range(len(inputs)), f"{path}/{key}"
        )

    def read(group: str | None) -> Listing:
        listing = {}
        for key in arrays:
            top, _, name = key.partition("/")
            if group in (None, top):
                superclass = (name.rpartition("/")[0] or top) if top != "datasets" else None
                listing[name] = Members(functools.partial(pictures, key), superclass)
        return dict(sorted(listing.items()))

    if not is_omniglot:
        return [file_part(split_of_file(path), [path], lambda: read(None))]
    return [
        file_part(split_named(top), [path], functools.partial(read, top))._replace(
            image_size=DRAWING_SIZE
        )
        for top in sorted({key.partition("/")[0] for key in arrays})
    ]
