"""Telling how data lies on disk. Each module here reads one family of layouts."""

from pathlib import Path

from metalearn_jax.data.containers import check_download
from metalearn_jax.data.layouts import folders, originals
from metalearn_jax.data.layouts.arrays import ARRAY_SUFFIXES, array_parts, split_of_file
from metalearn_jax.data.layouts.file_tables import contradicts_folders, table_parts
from metalearn_jax.data.layouts.hdf5 import HDF5_SUFFIXES, hdf5_parts
from metalearn_jax.data.listing import Part, split_named
from metalearn_jax.errors import InputError

HIERARCHY_FILE = "superclasses.csv"
_TABLE_SUFFIXES = (".csv", ".tsv")
_TAR_SUFFIXES = (".tar", ".gz", ".tgz")
# What sits beside the folder of images in the published layouts.
_NOT_CLASSES = ("splits",)


def find_parts(path: Path, data_dir: Path | None, bgr: bool) -> tuple[list[Part], Path]:
    """The parts of the data at `path`, and the folder in which they were found.

    Args:
        path: a file or a folder.
        data_dir: where the images of a table are, if not beside it.
        bgr: whether stored arrays have blue first.
    """
    if path.is_file():
        parts = _in_file(path, data_dir, bgr)
        return ([parts[0]._replace(split=None)] if len(parts) == 1 else parts), path.parent
    inner = [folder for folder in folders.subfolders(path) if folder.name not in _NOT_CLASSES]
    if parts := _in_folder(path, inner, data_dir, bgr):
        return parts, path
    # An archive unpacks into a folder of its own. That is a wrapper, unless it is the only class.
    wrappers = [folder for folder in inner if folder.name == "CUB_200_2011"] or inner
    if len(wrappers) == 1 and (folders.subfolders(wrappers[0]) or not _has_images(wrappers[0])):
        parts, root = find_parts(wrappers[0], data_dir, bgr)
        return parts, path if (path / "splits").is_dir() or _files(path, (".txt", ".csv")) else root
    return [folders.class_folders(path)], path


def _in_file(path: Path, data_dir: Path | None, bgr: bool) -> list[Part]:
    suffix = path.suffix.casefold()
    if suffix in ARRAY_SUFFIXES:
        return array_parts([path], _files(path.parent, (*ARRAY_SUFFIXES, ".json")), bgr)
    if suffix in HDF5_SUFFIXES:
        return hdf5_parts(path)
    if suffix in _TAR_SUFFIXES:
        return [originals.cifar_part(path)]
    if suffix in (*_TABLE_SUFFIXES, ".txt"):
        return table_parts([(None, path)], data_dir or path.parent)
    if suffix == ".json":
        return [folders.specified_folders(path, None, data_dir)]
    check_download(path)
    raise InputError(
        f"Cannot read a {suffix or 'suffixless'} file such as {path}; unpack an archive, and save "
        "a spreadsheet as CSV."
    )


def _in_folder(root: Path, inner: list[Path], data_dir: Path | None, bgr: bool) -> list[Part]:
    if parts := folders.split_folders(root):
        return parts
    if all((root / name).is_file() for name in originals.CIFAR_FILES):
        return [originals.cifar_part(root)]
    if (root / "images.txt").is_file() and (root / "images").is_dir():
        return [originals.cub_part(root)]

    # Beside class folders, only files named for a split count: others are the user's notes.
    has_classes = sum(_has_images(folder) and not split_named(folder.name) for folder in inner) > 1

    def data_files(suffixes: tuple[str, ...]) -> list[Path]:
        found = [path for path in _files(root, suffixes) if path.name.casefold() != HIERARCHY_FILE]
        named = [path for path in found if split_of_file(path)]
        if has_classes and len(named) == 1 and not split_named(named[0].stem):
            return []
        return named or ([] if has_classes else found)

    if files := data_files(HDF5_SUFFIXES):
        return [part for path in files for part in hdf5_parts(path)]
    if parts := array_parts(
        data_files(ARRAY_SUFFIXES), _files(root, (*ARRAY_SUFFIXES, ".json")), bgr
    ):
        return parts
    if tables := data_files(_TABLE_SUFFIXES):
        if len(tables) > 1 and not split_of_file(tables[0]):
            raise InputError(
                f"{root} holds {tables[0].name} and {tables[1].name}; set data to one."
            )
        return table_parts([(split_of_file(path), path) for path in tables], data_dir or root)
    if files := [path for path in _files(root, (".json",)) if split_named(path.stem)]:
        return [folders.specified_folders(path, split_of_file(path), data_dir) for path in files]
    for table in _files(root, _TABLE_SUFFIXES) if has_classes else ():
        if contradicts_folders(table):
            raise InputError(
                f"{table.name} and the folders of {root} give the images different classes; name "
                "the table itself as the data, or move it away to use the folders."
            )
    archives = [] if inner else _files(root, (*_TAR_SUFFIXES, ".zip"))
    return _in_file(archives[0], data_dir, bgr) if archives else []


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (entry for entry in folders.entries(folder) if entry.name.casefold().endswith(suffixes))
    return [Path(entry) for entry in found if entry.is_file()]


def _has_images(folder: Path) -> bool:
    return next(folders.image_files(folder), None) is not None
