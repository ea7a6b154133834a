"""Opening pickle, npz, npy and JSON files without running code, and naming the broken ones."""

import contextlib
import json
import pickle
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from metalearn_jax.data.cache import cache_directory
from metalearn_jax.data.unpickling import unpickle
from metalearn_jax.errors import InputError

_MAPPED_MEMBER_SIZE = 64 * 2**20
_DAMAGE = (
    *(EOFError, OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


def check_download(path: Path) -> None:
    """Refuses what a failed download leaves in place of the data."""
    with path.open("rb") as file:
        start = file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<?xml")):
        raise InputError(f"{path} is a web page (HTML), not data; download the file again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not data; run `git lfs pull`.")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a parser raises on a broken file into one message."""
    check_download(path)
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is truncated or damaged ({error}); download or save it again."
        ) from error


def load_container(path: Path) -> Any:
    """The content of a file by its suffix. Large npz and npy arrays are memory-mapped."""
    with reading(path):
        match path.suffix.casefold():
            case ".json":
                return json.loads(path.read_bytes())
            case ".npy":
                return np.load(path, mmap_mode="r")
            case ".npz":
                with zipfile.ZipFile(path) as archive:
                    names = archive.namelist()
                    return {name.removesuffix(".npy"): _member(archive, name) for name in names}
        with path.open("rb") as file:
            return unpickle(file)


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        version = np.lib.format.read_magic(member)
        readers = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
        if readers[version != (1, 0)](member)[2].hasobject:  # As pandas makes of labels.
            return unpickle(member)
        member.seek(0)
        if archive.getinfo(name).file_size < _MAPPED_MEMBER_SIZE:
            return np.lib.format.read_array(member)
        with tempfile.TemporaryFile(dir=cache_directory()) as copy:
            shutil.copyfileobj(member, copy)
            copy.seek(0)
            np.lib.format.read_magic(copy)
            shape, is_fortran, dtype = readers[version != (1, 0)](copy)
            return np.memmap(copy, dtype, "r", copy.tell(), shape, "F" if is_fortran else "C")
