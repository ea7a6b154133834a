"""The orbax checkpoint from which a run continues, and the lock on its work directory."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from metalearn_jax.devices import from_leader
from metalearn_jax.errors import InputError
from metalearn_jax.files import check_format
from metalearn_jax.training import checkpoints

FORMAT_VERSION = 3
FOLDER = "checkpoints"
_LOCK = ".lock"


@contextlib.contextmanager
def exclusive(workdir: Path) -> Iterator[None]:
    """Keeps other runs out of `workdir`. The system frees the lock if the process dies."""
    with contextlib.ExitStack() as stack:
        from_leader(lambda: stack.enter_context(_locked(workdir)))
        yield


@contextlib.contextmanager
def _locked(workdir: Path) -> Iterator[None]:
    if workdir.exists() and not workdir.is_dir():
        raise InputError(f"The workdir {workdir} is a file; name a folder.")
    is_new = not workdir.exists()
    workdir.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workdir / _LOCK, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"Another run is using {workdir}; wait, or choose a new workdir."
        ) from error
    try:
        yield
    finally:
        if is_new and all(path.name == _LOCK for path in workdir.iterdir()):
            shutil.rmtree(workdir, ignore_errors=True)
        lock.release()


def has_snapshot(workdir: Path) -> bool:
    return bool(_numbers(workdir)) or (workdir / checkpoints.LAST).exists()


def save_snapshot(workdir: Path, arrays: dict[str, Any], progress: dict[str, Any]) -> None:
    """Orbax renames a checkpoint into place when it is whole. Only then does the last one go."""
    folder, number = workdir.absolute() / FOLDER, max(_numbers(workdir), default=0) + 1
    text = json.dumps({"format_version": FORMAT_VERSION, **progress}).encode()
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(
                folder / str(number), arrays | {"progress": np.frombuffer(text, np.uint8)}
            )
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(
            f"Cannot save a checkpoint in {folder} ({str(error).splitlines()[0][:200]}); free some "
            "space, and the same command continues from the one before."
        ) from error
    finally:
        newest = str(max(_numbers(workdir), default=0))
        for path in [
            *folder.glob("*.orbax-checkpoint-tmp*"),
            *(folder / str(n) for n in _numbers(workdir)),
        ]:
            if path.name != newest:
                shutil.rmtree(path, ignore_errors=True)


def read_snapshot(workdir: Path) -> dict[str, Any]:
    """The arrays, and under "progress" the rest as JSON text."""
    if not _numbers(workdir):
        return _from_version_1(workdir)
    path = workdir.absolute() / FOLDER / str(max(_numbers(workdir)))
    try:
        with _checkpointer() as checkpointer:
            arrays = checkpointer.restore(path)
        text = arrays["progress"].tobytes().decode()
    except Exception as error:  # Orbax raises the bare class.
        raise InputError(f"{path} is damaged or is no checkpoint; restore it.") from error
    progress = json.loads(text)
    check_format(progress, FORMAT_VERSION, path)
    if progress["format_version"] == 2:  # It told samplers of nothing but the weakest classes.
        progress["last_round"] = {"weakest_classes": progress.pop("weakest_classes")}
        for report in progress["unfinished_round"]:
            report["classes"] = []
    return arrays | {"progress": json.dumps(progress)}


def _from_version_1(workdir: Path) -> dict[str, Any]:
    """Version 1 kept all this in `last.msgpack`, at the end of each epoch."""
    saved = checkpoints.read_checkpoint(workdir / checkpoints.LAST)
    if "optimizers" not in saved:
        raise InputError(f"{workdir} has lost its {FOLDER} folder; choose a new workdir.")
    best = workdir / checkpoints.BEST
    progress = {
        "identity": saved["identity"],
        "history": list(saved["history"].values()),
        "last_round": {"weakest_classes": saved["weakest_classes"].tolist()},
    }
    return {
        "state": saved["state"],
        "optimizers": saved["optimizers"],
        "best": (checkpoints.read_checkpoint(best) if best.exists() else saved)["state"],
        "progress": json.dumps(progress),
    }


def _numbers(workdir: Path) -> list[int]:
    return [int(path.name) for path in (workdir / FOLDER).glob("*") if path.name.isdecimal()]


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import.

    # Every process holds the whole state, so the first saves it alone.
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
