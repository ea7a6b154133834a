"""What `metalearn report` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metalearn_jax.errors import InputError
from metalearn_jax.experiment.comparison import COMPARE_SETTINGS, compare
from metalearn_jax.files import replacing


def write_report(
    workdirs: Sequence[str | Path], output: str | Path | None = None, **options: Any
) -> Path:
    """Writes one HTML page: by default `report.html` in a single run, or else `comparison.html`.

    The other arguments are those of `compare`.
    """
    from metalearn_jax.experiment import page  # Imports matplotlib, which is slow.

    default = Path(workdirs[0], "report.html") if len(workdirs) == 1 else "comparison.html"
    path = Path(output or default).expanduser()
    if path.exists() and not page.is_report(path.read_bytes()):
        raise InputError(f"{path} exists and is no report; set output to a new name.")
    changes = {name: options[name] for name in COMPARE_SETTINGS if name in options}
    text = page.render(compare(workdirs, **options), changes)
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", "replace", newline="\n")
    return path
