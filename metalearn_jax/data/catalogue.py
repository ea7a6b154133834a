"""From the name or path of a data set to the pictures of each split."""

import dataclasses
import functools
import itertools
import logging
from pathlib import Path

from metalearn_jax.data import partitions
from metalearn_jax.data.benchmarks import BENCHMARKS
from metalearn_jax.data.cache import cached_json
from metalearn_jax.data.decoding import usual_image_size
from metalearn_jax.data.layouts import HIERARCHY_FILE, find_parts
from metalearn_jax.data.layouts.tfds import tfds_part
from metalearn_jax.data.listing import SPLITS, Listing, Part, file_stamp
from metalearn_jax.errors import InputError, require_at_least

GLYPHS = "glyphs"
_TFDS = "tfds:"


@dataclasses.dataclass(frozen=True)
class DataOptions:
    """How to read a data set.

    Attributes:
        data_dir: where the images are, for a name, a `tfds:` set or a table.
        class_lists: a class,split table, or a folder of `{train,val,test}.txt`.
        split_seed: divides the classes at random, whatever splits the data has. Data with none is
            divided by seed 0.
        merge_validation: train on the validation classes too, which leaves none to validate on.
        rotations: make a class of each quarter turn; by default for the name "omniglot".
        crop: cut each image to its bounding box, as CUB has them.
        bgr: the stored arrays have blue first.
    """

    data_dir: str | Path | None = None
    class_lists: str | Path | None = None
    split_seed: int | None = None
    merge_validation: bool | None = None
    rotations: bool | None = None
    crop: bool | None = None
    bgr: bool | None = None


def is_path(data: str | Path, data_dir: str | Path | None) -> bool:
    """A folder that is called like a benchmark is a path, unless `data_dir` says where to look."""
    if data in BENCHMARKS:
        return data_dir is None and Path(data).exists()
    return data != GLYPHS and not str(data).startswith(_TFDS)


def absolute(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()


class Catalogue:
    """Finds the files at once, and reads them only when a split's pictures are asked for."""

    def __init__(self, data: str | Path, image_size: int | None, options: DataOptions) -> None:
        require_at_least(0, split_seed=options.split_seed or 0)
        if options.class_lists and options.split_seed is not None:
            raise InputError("class_lists and split_seed both divide the classes; give one.")
        data_dir = absolute(options.data_dir) if options.data_dir else None
        if data_dir and not data_dir.exists():
            raise InputError(f"There is no folder {options.data_dir}; correct data_dir.")
        self._data = absolute(data) if is_path(data, data_dir) else data
        self._options, self._image_size = options, image_size
        self._benchmark = BENCHMARKS.get(self._data) if isinstance(self._data, str) else None
        self._parts, self._root = self._find(data_dir)
        self._lists = self._find_lists()
        default = bool(self._benchmark and self._benchmark.rotations)
        self.rotations = default if options.rotations is None else options.rotations
        self.from_imagenet = any(part.from_imagenet for part in self._parts) or (
            self._benchmark is not None and "imagenet" in str(data)
        )
        paths = {"data_dir": str(data_dir), "class_lists": list(map(str, self._lists))}
        self.slot = [str(self._data), dataclasses.asdict(options) | paths]

    @property
    def is_divided(self) -> bool:
        """Whether anything says which classes are for testing."""
        return self._is_divided_anew or self._options.split_seed is not None or self._has_splits

    @property
    def hierarchy_table(self) -> Path | None:
        found = self._root.iterdir() if self._root else ()
        return next((path for path in found if path.name.casefold() == HIERARCHY_FILE), None)

    def available_splits(self) -> list[str]:
        """Those that have classes; "all" where there are too few to divide."""
        if not self.is_divided and len(self.listing("all")) < len(SPLITS):
            return ["all"]
        present = {part.split for part in self._parts} if self._keeps_own_splits else set(SPLITS)
        if present == {"train", "test"}:
            present.add("val")
        if self._options.merge_validation:
            present.discard("val")
        return [split for split in SPLITS if split in present]

    def stamp(self, split: str) -> object:
        stamps = [part.stamp() for part in self._parts_of(split)]
        return [stamps, list(map(file_stamp, self._lists))]

    def image_size(self, split: str) -> int:
        customary = [self._benchmark and self._benchmark.image_size, self._parts[0].image_size]
        if size := next(filter(None, [self._image_size, *customary]), None):
            return size

        def measure() -> int:
            firsts = (itertools.islice(each.pictures(), 1) for each in self.listing(split).values())
            return usual_image_size(itertools.chain.from_iterable(firsts))

        return cached_json(["image_size", split, self.slot], self.stamp(split), measure)

    def listing(self, split: str) -> Listing:
        """The classes of "train", "val" or "test", or "all" of them."""
        parts = self._parts_of(split)
        if split == "all":
            return partitions.pooled([part.read() for part in parts])
        if not self._options.merge_validation or split == "test":
            return self._listing(split)
        if split == "val":
            return {}
        has_val = not self._keeps_own_splits or len({part.split for part in parts}) > 1
        listings = [self._listing(name) for name in SPLITS[:2]] if has_val else [parts[0].read()]
        return partitions.pooled(listings)

    def _listing(self, split: str) -> Listing:
        if not self._keeps_own_splits:
            classes, partition = self._divided
            if split not in partition.values():
                raise InputError(f"{self._data} has no class of the {split} split; add its images.")
        elif split == "test" or any(part.split == "val" for part in self._parts):
            return self._own(split).read()
        else:
            classes = self._own("train").read()
            partition = partitions.with_validation(dict.fromkeys(classes, "train"))
        return {name: members for name, members in classes.items() if partition.get(name) == split}

    @property
    def _has_splits(self) -> bool:
        return all(part.split for part in self._parts)

    @property
    def _is_divided_anew(self) -> bool:
        return bool(self._lists or self._benchmark)

    @property
    def _keeps_own_splits(self) -> bool:
        return self._has_splits and not self._is_divided_anew and self._options.split_seed is None

    def _parts_of(self, split: str) -> list[Part]:
        """Those that the classes of `split` are drawn from."""
        if split == "all" or not self._keeps_own_splits:
            return self._parts
        has_val = any(part.split == "val" for part in self._parts)
        if split == "train" and self._options.merge_validation and has_val:
            return [self._own("train"), self._own("val")]
        return [self._own("train" if split == "val" and not has_val else split)]

    def _own(self, split: str) -> Part:
        found = [part for part in self._parts if part.split == split]
        if len(found) != 1:
            raise InputError(
                f"{self._data} has {len(found) or 'no'} {split} folder or file; give it one, or "
                "set split_seed to pool what it has and divide the classes anew."
            )
        return found[0]

    @functools.cached_property
    def _divided(self) -> tuple[Listing, partitions.Partition]:
        classes = partitions.pooled([part.read() for part in self._parts])
        partition = None
        if self._benchmark:
            classes, partition = self._placed(classes)
        if self._lists:
            return classes, partitions.with_validation(
                partitions.by_lists(list(classes), self._lists)
            )
        if partition is None or self._options.split_seed is not None:
            return classes, partitions.by_seed(list(classes), self._options.split_seed or 0)
        return classes, partition

    def _placed(self, classes: Listing) -> tuple[Listing, partitions.Partition]:
        """The benchmark's classes under their usual names, and its partition."""
        assert self._benchmark is not None
        places = {name: place for name in classes if (place := self._benchmark.place(name))}
        if places:
            classes = partitions.pooled(
                [
                    {place.name: classes[name]._replace(superclass=place.superclass)}
                    for name, place in places.items()
                ]
            )
            partition = {place.name: place.split for place in places.values()}
        elif self._has_splits:  # Some layouts number their classes, or describe them in words.
            partition = {name: part.split or "" for part in self._parts for name in part.read()}
        else:
            raise InputError(
                f"No class in data_dir belongs to {self._data}, going by names such as "
                f"{next(iter(classes))!r}; keep the published names."
            )
        sizes = tuple(list(partition.values()).count(split) for split in SPLITS)
        if not places and sizes != self._benchmark.sizes:
            raise InputError(
                f"The splits in data_dir have {sizes} classes without the names of {self._data}, "
                f"which has {self._benchmark.sizes}; set data to the path to use them as they are."
            )
        if sizes != self._benchmark.sizes:
            logging.warning(
                "Using %s classes of %s, which has %s.", sizes, self._data, self._benchmark.sizes
            )
        return classes, partition

    def _find(self, data_dir: Path | None) -> tuple[list[Part], Path | None]:
        data, bgr = self._data, bool(self._options.bgr)
        if isinstance(data, Path):
            if not data.exists():
                raise InputError(
                    f"There is no folder or file {data}; set data to a path, to {_TFDS}NAME, or to "
                    f"one of {', '.join([GLYPHS, *BENCHMARKS])}."
                )
            return find_parts(data, data_dir, bgr)
        if data == GLYPHS:
            from metalearn_jax.data.layouts.glyphs import glyph_parts  # Imports matplotlib: slow.

            return glyph_parts(self._image_size), None
        name = self._benchmark.tfds_name if self._benchmark else data.removeprefix(_TFDS)
        if data_dir and self._benchmark and not any(data_dir.glob(f"{name}/*/dataset_info.json")):
            return find_parts(data_dir, None, bgr)
        if name is None:
            raise InputError(f"tensorflow-datasets has no {data}; set data_dir to its folder.")
        return [tfds_part(name, data_dir)], None

    def _find_lists(self) -> list[Path]:
        if given := self._options.class_lists:
            if not (lists := partitions.class_lists(absolute(given))):
                raise InputError(
                    f"{given} is neither a class,split table nor a folder with train.txt, val.txt "
                    "and test.txt; correct class_lists."
                )
            return lists
        if self._root is None or self._benchmark or self._has_splits:
            return []
        if self._options.split_seed is not None:
            return []
        folders = (self._root / name for name in ("", "splits", "splits/bertinetto"))
        return next(filter(None, map(partitions.class_lists, folders)), [])
