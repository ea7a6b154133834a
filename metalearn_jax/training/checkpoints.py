"""Checkpoints: nested dictionaries of arrays in MessagePack, so loading one runs no code."""

from pathlib import Path
from typing import Any

from flax import serialization

from metalearn_jax.errors import InputError
from metalearn_jax.files import check_format, replacing
from metalearn_jax.learners.contract import LearnerState

FORMAT_VERSION = 1
BEST = "best.msgpack"
LAST = "last.msgpack"


def save_checkpoint(path: Path, **content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(serialization.to_bytes({"format_version": FORMAT_VERSION, **content}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no checkpoint {path}; train until the first validation.")
    try:
        content = serialization.msgpack_restore(path.read_bytes())
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is cut short or is no checkpoint; restore it.") from error
    check_format(content, FORMAT_VERSION, path)
    return content


def load_state(path: str | Path) -> LearnerState:
    """The learner's state in a `best.msgpack` or a `last.msgpack`."""
    return LearnerState(**read_checkpoint(Path(path).expanduser())["state"])
