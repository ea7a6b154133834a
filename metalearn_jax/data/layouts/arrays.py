"""Images or feature vectors with their labels, in pickle, npz and npy files."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metalearn_jax.data.containers import load_container
from metalearn_jax.data.listing import (
    Listing,
    Members,
    Part,
    Picture,
    composed,
    file_part,
    parent_class,
    split_mentioned,
)
from metalearn_jax.data.unpickling import as_text
from metalearn_jax.errors import InputError

ARRAY_SUFFIXES = (".pkl", ".pickle", ".npz", ".npy")
_INPUT_KEYS = ("image_data", "images", "features", "embeddings", "data", "x")
_LABEL_KEYS = ("label_specific", "labels", "label", "targets", "y")
_BENCHMARK_FILE = re.compile("cifar.?fs|fc100|(mini|tiered).?imagenet")
_IMAGES_ONLY = re.compile(r"(.*)_(images_png|images)")


def split_of_file(path: Path) -> str | None:
    """The split that a file's name gives.

    MetaOptNet's `train_phase_val` and `train_phase_test` are further images of training classes,
    and belong to none. DTN's `train_val` is for training.
    """
    name = path.stem.casefold()
    return None if re.search("train_phase_(val|test)", name) else split_mentioned(name)


def array_parts(files: Sequence[Path], siblings: Sequence[Path], bgr: bool) -> list[Part]:
    """The parts among `files`. Labels that are stored apart are looked for in `siblings`."""
    files = [path for path in files if not path.stem.casefold().endswith("labels")]
    stems = {path.stem for path in files}
    # Ren's loader leaves a BGR copy of its PNGs beside them.
    files = [path for path in files if f"{path.stem}_png" not in stems]
    if any(map(split_of_file, files)):
        files = [path for path in files if split_of_file(path)]
    elif len(files) > 1:
        raise InputError(
            f"{files[0].parent} holds both {files[0].name} and {files[1].name}; set data to one of "
            "them, or name them train, val and test."
        )
    return [_part(path, siblings, bgr) for path in files]


def _part(path: Path, siblings: Sequence[Path], bgr: bool) -> Part:
    split, paired = split_of_file(path), _IMAGES_ONLY.fullmatch(path.stem)
    beside = [other for other in siblings if paired and other.stem == f"{paired[1]}_labels"][:1]

    def read() -> Listing:
        content = _as_fields(load_container(path), "images")
        for other in beside:
            labels = load_container(other)
            is_index = other.suffix == ".json" and isinstance(labels, dict)
            content |= {"class_dict": labels} if is_index else _as_fields(labels, "labels")
        # The benchmarks may number each split's classes from 0. A user's files may not: the same
        # numbers in two splits could as well be the same classes.
        is_local = split and (is_tiered or _BENCHMARK_FILE.search(path.stem.casefold()))
        return _listing(path, content, f"{split}_" if is_local else "", bgr)

    is_tiered = path.name.endswith((".npz", "_png.pkl")) and any(
        other.suffix == ".pkl" for other in beside
    )
    from_imagenet = is_tiered or "imagenet" in path.name.casefold()
    return file_part(split, [path, *beside], read)._replace(from_imagenet=from_imagenet)


def _as_fields(content: Any, name: str) -> dict[str, Any]:
    if isinstance(content, dict):
        return {str(key).casefold(): value for key, value in content.items()}
    return {name: content}


def stored_inputs(path: Path) -> Any:
    """The images or features in a file, which need have no labels."""
    inputs = _field(path, _as_fields(load_container(path), "images"), _INPUT_KEYS)
    is_one_image = isinstance(inputs, np.ndarray) and inputs.shape[2:] in ((3,), (4,))
    return inputs[None] if is_one_image else inputs


def _field(path: Path, content: dict[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if key in content:
            return content[key]
    raise InputError(
        f"{path} has an unknown layout, with the keys {', '.join(list(content)[:10])}; save "
        "'images' or 'features' with 'labels'."
    )


def _listing(path: Path, content: dict[str, Any], prefix: str, bgr: bool) -> Listing:
    inputs = checked_inputs(_field(path, content, _INPUT_KEYS), str(path))
    if isinstance(content.get("class_dict"), dict):
        rows = {composed(as_text(name)): rows for name, rows in content["class_dict"].items()}
        if not all(0 <= row < len(inputs) for some in rows.values() for row in some):
            raise InputError(f"The labels of {path} list rows past its {len(inputs)} images.")
        return listing_of(inputs, dict(sorted(rows.items())), str(path), bgr)

    names = content.get("label_specific_str", content.get("class_names"))
    if isinstance(content.get("catname2label"), dict):
        names = {label: name for name, label in content["catname2label"].items()}
    rows = rows_by_label(_field(path, content, _LABEL_KEYS), len(inputs), str(path), names, prefix)
    listing = listing_of(inputs, rows, str(path), bgr)
    if {"label_general", "label_general_str"} <= content.keys():
        for name, (first, *_) in rows.items():
            general = content["label_general_str"][content["label_general"][first]]
            listing[name] = listing[name]._replace(superclass=as_text(general))
    return listing


def checked_inputs(inputs: Any, origin: str) -> Any:
    """Rows that are encoded images, uint8 images with channels last, or feature vectors."""
    if isinstance(inputs, list):
        if all(isinstance(row, bytes) or _is_byte_vector(row) for row in inputs):
            return [row if isinstance(row, bytes) else row.tobytes() for row in inputs]
        if len({np.shape(row) for row in inputs}) > 1:
            return [checked_inputs(np.asarray(row)[None], origin)[0] for row in inputs]
    inputs = np.asarray(inputs)
    if inputs.ndim == 2 and inputs.dtype.kind in "fiub":
        return inputs
    if inputs.ndim == 3:
        inputs = inputs[..., None]
    if inputs.ndim == 4 and inputs.shape[3] not in (1, 3, 4):
        inputs = inputs.transpose(0, 2, 3, 1)
    if inputs.ndim != 4 or inputs.shape[3] not in (1, 3, 4) or inputs.dtype.kind not in "fiub":
        raise InputError(
            f"{origin} holds {inputs.dtype} of shape {inputs.shape}; give images as [images, "
            "height, width, channels] or features as [images, features]."
        )
    if inputs.dtype == np.uint8:
        return inputs
    low, high = inputs.min(), inputs.max()
    if not 0 <= low <= high <= 255:
        raise InputError(f"The pixels of {origin} run from {low} to {high}; convert them to uint8.")
    return np.rint(inputs * 255.0 if high <= 1 else inputs).astype(np.uint8)


def _is_byte_vector(row: Any) -> bool:
    """OpenCV returns an encoded image as a column."""
    return isinstance(row, np.ndarray) and row.dtype == np.uint8 and row.shape[1:] in ((), (1,))


def rows_by_label(
    labels: Any, count: int, origin: str, names: Any = None, prefix: str = ""
) -> dict[str, np.ndarray]:
    """The rows of each class: by name if there are names, and otherwise by number."""
    labels = np.asarray(labels)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{origin} has {count} examples and labels of shape {labels.shape}.")
    labels = labels.ravel()
    if labels.dtype == object and any(label is None or label != label for label in labels):
        raise InputError(f"{origin} has a label that is missing; mend it.")
    if labels.dtype.kind == "f":
        if not (labels % 1 == 0).all():
            raise InputError(f"{origin} has a label that is missing or no whole number; mend it.")
        labels = labels.astype(np.int64)
    values, index = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    groups = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
    if labels.dtype.kind not in "iu":
        found = [composed(as_text(value)) for value in values.tolist()]
    elif names is None:
        found = [f"{prefix}{value:03d}" if prefix else str(value) for value in values.tolist()]
        return dict(zip(found, groups, strict=True))
    else:
        try:
            found = [composed(as_text(names[value])) for value in values.tolist()]
        except LookupError as error:
            raise InputError(f"{origin} has a label without a class name; add it.") from error
        # ImageNet calls both a bird and a machine "crane".
        found = [
            name if found.count(name) == 1 else f"{name} {value}"
            for name, value in zip(found, values, strict=True)
        ]
    return dict(sorted(zip(found, groups, strict=True), key=lambda pair: pair[0]))


def listing_of(inputs: Any, rows: Mapping[str, Any], origin: str, bgr: bool = False) -> Listing:
    return {
        name: Members(functools.partial(pictures_of, inputs, some, origin, bgr), parent_class(name))
        for name, some in rows.items()
    }


def pictures_of(inputs: Any, rows: Any, origin: str, bgr: bool = False) -> Iterator[Picture]:
    for row in rows:
        content = inputs[row]
        if bgr and np.shape(content)[2:] != (3,):
            raise InputError(f"{origin} holds no colour arrays; leave bgr out.")
        yield Picture(f"{origin}:{row}", content[..., ::-1] if bgr else content)
