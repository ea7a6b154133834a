"""Decoding a split once, into a memory-mapped file."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock

from metalearn_jax.data.decoding import batches
from metalearn_jax.data.image_set import DecodedClass, ImageSet, Tally, digest
from metalearn_jax.files import write_json

# Part of every key: raise it when the same source would decode to other pixels.
_CACHE_VERSION = 3
_BATCH = 256


class Encoder(Protocol):
    """A frozen network whose features stand in for the images."""

    @property
    def key(self) -> str:
        """Changes whenever its output would."""

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 `[images, size, size, 3]` to float32 `[images, 1, 1, features]`."""


def cache_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("METALEARN_CACHE") or base / "metalearn_jax")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_json(slot: object, stamp: object, compute: Callable[[], Any]) -> Any:
    """What `compute` returns, computed again only when `stamp` differs from the last call's.

    Each `slot` keeps one value. Of two processes that need it, one computes and the other waits.
    """
    path = _slot_path(slot)
    with _lock(path):
        return _current(path, stamp, compute)


def cached_image_set(
    name: str,
    slot: object,
    stamp: object,
    decode: Callable[[], Iterable[DecodedClass]],
    encoder: Encoder | None = None,
) -> ImageSet:
    """Opens the cached images of `slot`, and decodes them first unless their `stamp` is current."""
    path = _slot_path([name, slot, encoder and encoder.key])
    pixels = path.with_suffix(".bin")
    with _lock(path):
        if not pixels.exists():
            path.unlink(missing_ok=True)
        record = _current(path, stamp, lambda: _store(decode(), encoder, pixels))
        images = np.memmap(pixels, record["dtype"], "r", shape=tuple(record["shape"]))
    return ImageSet.from_record(name, images, record)


def _current(path: Path, stamp: object, compute: Callable[[], Any]) -> Any:
    stamp = digest(json.dumps(stamp).encode())
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    if stored.get("stamp") != stamp:
        path.unlink(missing_ok=True)  # So that a kill cannot leave it describing new pixels.
        stored = {"stamp": stamp, "value": compute()}
        write_json(path, stored)
    return stored["value"]


def _store(classes: Iterable[DecodedClass], encoder: Encoder | None, path: Path) -> dict[str, Any]:
    tally = Tally()
    scratch = path.with_suffix(".partial")  # One name, so the next run reuses what a kill left.
    try:
        with scratch.open("wb") as file:
            for some in batches(tally.counted(classes), _BATCH):
                rows = encoder.encode(np.stack(some)) if encoder else np.stack(some)
                file.write(rows.tobytes())
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    record = tally.record()
    return record | {"dtype": rows.dtype.name, "shape": [sum(record["counts"]), *rows.shape[1:]]}


def _slot_path(slot: object) -> Path:
    return cache_directory() / f"{digest(json.dumps([_CACHE_VERSION, slot]).encode())}.json"


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"))
