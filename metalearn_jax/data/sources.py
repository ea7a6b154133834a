"""Opening a data set by name or by path."""

from collections.abc import Sequence
from pathlib import Path

from metalearn_jax.data import folders
from metalearn_jax.data.hierarchy import with_hierarchy
from metalearn_jax.data.image_set import Dataset, ImageSet, check_disjoint
from metalearn_jax.errors import InputError

GLYPHS = "glyphs"
_LARGEST_IMAGE_SIZE = 1024


def load_dataset(
    source: str | Path = GLYPHS, image_size: int | None = None, hierarchy: str | Path | None = None
) -> Dataset:
    """Opens the train, val and test classes of a data set.

    Args:
        source: "glyphs" for the built-in demonstration, or a folder of class folders.
        image_size: the side of the square images. By default their own size up to 84 px, and
            28 px for glyphs and other 1-bit drawings.
        hierarchy: a class,superclass table. By default the folder's `superclasses.csv`, or else
            the nesting of its class folders.
    """
    data = Dataset(*load_splits(source, Dataset._fields, image_size, hierarchy))
    if hierarchy and not any(any(images.superclasses) for images in data):
        raise InputError(
            f"{hierarchy} lists none of the classes; write rows of class,superclass with names "
            f"such as {data.train.classes[0]!r}."
        )
    return data


def load_splits(
    source: str | Path,
    splits: Sequence[str],
    image_size: int | None = None,
    hierarchy: str | Path | None = None,
) -> list[ImageSet]:
    """Like `load_dataset`, for some of "train", "val" and "test"; the others need not exist."""
    if image_size is not None and not 1 <= image_size <= _LARGEST_IMAGE_SIZE:
        raise InputError(f"image_size is {image_size}; set it from 1 to {_LARGEST_IMAGE_SIZE}.")
    if source == GLYPHS:
        from metalearn_jax.data import glyphs  # Importing matplotlib takes a noticeable time.

        sets = [glyphs.glyph_split(split, image_size or glyphs.DEFAULT_SIZE) for split in splits]
    else:
        root = Path(source).expanduser().resolve()
        if not root.is_dir():
            raise InputError(
                f"There is no folder {source}; set data to {GLYPHS!r} or to a folder that holds "
                "train, val and test."
            )
        listings = {split: folders.list_split(root, split) for split in splits}
        size = image_size or folders.default_image_size(listings[splits[0]])
        sets = [folders.read_split(split, listings[split], size) for split in splits]
        check_disjoint(sets)
        beside = (path for path in root.iterdir() if path.name.casefold() == "superclasses.csv")
        hierarchy = hierarchy or next(beside, None)
    if hierarchy is None:
        return sets
    return [with_hierarchy(images, Path(hierarchy).expanduser()) for images in sets]
