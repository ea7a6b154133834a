"""Image classification sets of tensorflow-datasets, read without TensorFlow."""

import collections
import contextlib
import functools
import os
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from metalearn_jax.data.decoding import DRAWING_SIZE
from metalearn_jax.data.listing import Box, Listing, Members, Part, Picture, file_part, unreadable
from metalearn_jax.errors import InputError

_NAME_FIELDS = ("file_name", "image/filename", "filename", "id")
_REPEATED_SPLITS = ("small1", "small2")  # Omniglot's are subsets of its train split.


def tfds_part(name: str, data_dir: Path | None) -> Part:
    """Every labelled image, pooled: the splits of these sets divide images, not classes."""
    builder = _prepared(name, data_dir)
    info = builder.info
    image_key, label_key = _supervised_keys(name, info)
    splits = [split for split in sorted(info.splits) if split not in _REPEATED_SPLITS]
    files = [Path(path) for split in splits for path in info.splits[split].filepaths]

    def read() -> Listing:
        label_names = info.features[label_key].names
        found: dict[str, list[tuple[str, Callable[[], bytes]]]] = collections.defaultdict(list)
        superclasses = {}
        for number, record in enumerate(_records(builder, splits)):
            fields = _parsed(record())
            if (label := fields[label_key].int64_list.value[0]) < 0:
                continue
            names = [fields[key].bytes_list.value for key in _NAME_FIELDS if key in fields]
            file = next((value[0].decode() for value in names if value), f"{number:09d}")
            label_name, superclass = _class_of(info, fields, label_names[label], file)
            superclasses[label_name] = superclass
            found[label_name].append((file, record))

        def pictures(label_name: str) -> Iterator[Picture]:
            for file, record in sorted(found[label_name], key=lambda pair: pair[0]):
                fields, box = _parsed(record()), None
                if "bbox" in fields:
                    top, left, bottom, right = fields["bbox"].float_list.value
                    box = Box(left, top, right, bottom, in_fractions=True)
                yield Picture(f"{name}:{file}", fields[image_key].bytes_list.value[0], box)

        return {
            label: Members(functools.partial(pictures, label), superclasses[label])
            for label in sorted(found)
        }

    size = DRAWING_SIZE if info.name == "omniglot" else None
    return file_part(None, files, read)._replace(image_size=size, from_imagenet="imagenet" in name)


def _prepared(name: str, data_dir: Path | None) -> Any:
    import tensorflow_datasets as tfds  # Slow to import.

    where = data_dir and str(data_dir)
    # From the files alone if they exist: a builder's own code may need TensorFlow or the network.
    with contextlib.suppress(tfds.core.DatasetNotFoundError):
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=where)
    try:
        builder = tfds.builder(name, data_dir=where)
        _supervised_keys(name, builder.info)
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare(file_format="array_record")
    except InputError:
        raise
    except Exception as error:  # Each builder runs its own downloads, imports and checks.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"tensorflow-datasets cannot prepare {name} ({reason}); set data_dir to a folder that "
            "holds it, or check the name and the network, and `pip install tensorflow "
            "opencv-python-headless`, which preparing needs and reading does not."
        ) from error
    return builder


def _supervised_keys(name: str, info: Any) -> tuple[str, str]:
    from tensorflow_datasets import features

    supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]
    keys = [*supervised, "image", "label", *info.features]
    image, label = (
        next(
            (key for key in keys if key in info.features and isinstance(info.features[key], kind)),
            None,
        )
        for kind in (features.Image, features.ClassLabel)
    )
    if image is None or label is None:
        raise InputError(f"{name} has no image with a class label, only {list(info.features)}.")
    return image, label


def _class_of(info: Any, fields: Any, label: str, file: str) -> tuple[str, str | None]:
    """The name that the class has in the makers' own folders, and its superclass."""

    def name_of(key: str) -> str:
        return info.features[key].names[fields[key].int64_list.value[0]]

    if "alphabet_char_id" in fields:
        alphabet, number = name_of("alphabet"), fields["alphabet_char_id"].int64_list.value[0] + 1
        return f"{alphabet}/character{number:02d}", alphabet
    if info.name.startswith("caltech_birds"):
        return file.split("/")[-2], None
    return label, name_of("coarse_label") if "coarse_label" in fields else None


def _parsed(record: bytes) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature


def _records(builder: Any, splits: list[str]) -> Iterator[Callable[[], bytes]]:
    """A function for each record that reads it, so that no image stays in memory."""
    from tensorflow_datasets import decode

    for split in splits:
        if builder.info.file_format.value == "tfrecord":
            for path in builder.info.splits[split].filepaths:
                yield from _tfrecords(path)
        else:
            source = builder.as_data_source(
                split, deserialize_method=decode.DeserializeMethod.RAW_BYTES
            )
            yield from (functools.partial(source.__getitem__, row) for row in range(len(source)))


def _tfrecords(path: Any) -> Iterator[Callable[[], bytes]]:
    """The library reads its default format only through TensorFlow."""

    def read(start: int, length: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(length)

    start, size = 0, os.path.getsize(path)
    while start < size:  # A record is its length, a checksum, its content and a checksum.
        (length,) = struct.unpack("<Q", read(start, 8).ljust(8))
        if start + length + 16 > size:
            raise unreadable(path, "truncated")
        yield functools.partial(read, start + 12, length)
        start += length + 16
