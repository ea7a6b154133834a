"""The contact sheets of `metalearn inspect` and `metalearn predict`."""

import collections
from pathlib import Path

from PIL import Image, PngImagePlugin

from metalearn_jax.data.decoding import read_image
from metalearn_jax.data.inspection import Inspection
from metalearn_jax.errors import InputError
from metalearn_jax.evaluation.contact_sheet import TILE, Row, contact_sheet
from metalearn_jax.experiment.prediction import Answer
from metalearn_jax.files import replacing

_MARK = ("Software", "metalearn_jax")
_EACH_END = 6
_MOST_CLASSES = 100


def sheet_path(name: str | Path) -> Path:
    """Refuses a place where the sheet would replace anything but an earlier sheet."""
    path = Path(name).expanduser()
    if path.suffix.casefold() != ".png":
        raise InputError(f"A contact sheet is a PNG file; name it {path.stem}.png.")
    if path.exists():
        with Image.open(path, formats=["PNG"]) as image:
            if _MARK not in image.info.items():
                raise InputError(f"{path} exists and is no contact sheet; set sheet to a new name.")
    return path


def save_data_sheet(inspection: Inspection, path: Path) -> bool:
    """The first images of each class, with a column for each split. Features give no sheet."""
    columns = [
        [Row(f"{name}: {label}", images) for label, images in split.samples.items()]
        for name, split in inspection.splits.items()
    ]
    if any(columns):
        _save(columns, path)
    return any(columns)


class AnswerSheet:
    """Keeps the surest and the least sure answers of each class as they stream past."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._kept: dict[str, list[tuple[float, str]]] = collections.defaultdict(list)

    def add(self, answer: Answer) -> None:
        if answer.label is None or answer.probability is None:
            return
        self._counts[answer.label] += 1
        kept = self._kept[answer.label]
        kept[:] = sorted([*kept, (answer.probability, answer.path)], reverse=True)
        del kept[_EACH_END:-_EACH_END]

    def save(self, path: Path) -> None:
        rows = []
        for label, count in self._counts.most_common(_MOST_CLASSES):
            shown = [(chance, file) for chance, file in self._kept[label] if Path(file).is_file()]
            images = [read_image(file, TILE) for _, file in shown]
            rows.append(Row(f"{label} ({count:,})", images, [f"{p:.0%}" for p, _ in shown]))
        _save([rows], path)


def _save(columns: list[list[Row]], path: Path) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*_MARK)
    with replacing(path) as scratch:
        contact_sheet(columns).save(scratch, "PNG", pnginfo=notes)
