"""Writing files whole or not at all, and the versioned JSON of a work directory."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from metalearn_jax.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())  # Or a power cut could leave the name with no content.
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch_files(folder: Path, names: Iterable[str]) -> None:
    """Removes what `replacing` left of the named files when its process was killed."""
    for name in names:
        for scratch in folder.glob(f".{'[0-9a-f]' * 32}.{name}"):
            scratch.unlink()


def read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON; restore it.") from error
    check_format(content, version, path)
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def check_format(content: Any, version: int, path: Path) -> None:
    """Refuses a stored file that carries no format version, or one above `version`."""
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} was not written by metalearn_jax; use another work directory.")
    if found > version:
        raise InputError(
            f"{path} has format version {found} and this release reads up to {version}; "
            "upgrade metalearn_jax."
        )
