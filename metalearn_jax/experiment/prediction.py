"""What `metalearn predict` does: from a folder of examples to a label for each new image."""

import csv
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import flax.linen as nn
import jax
import numpy as np

from metalearn_jax import learners
from metalearn_jax.data.catalogue import Catalogue, DataOptions, absolute
from metalearn_jax.data.decoding import batches, decode, decode_each
from metalearn_jax.data.layouts import arrays, folders
from metalearn_jax.data.listing import Picture
from metalearn_jax.data.sources import check_image_size
from metalearn_jax.errors import InputError
from metalearn_jax.evaluation.labelling import labeller
from metalearn_jax.experiment.workdir import load_model
from metalearn_jax.networks import pretrained
from metalearn_jax.text import spreadsheet_text

_BATCH = 256


class Answer(NamedTuple):
    """The likeliest class of one query. For one that cannot be read, only `error` is set."""

    path: str
    label: str | None
    probability: float | None
    error: str | None = None


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A learner that is adapted to some classes. `fit_classifier` makes one.

    Attributes:
        classes: their names.
        image_size: the side of the images that it takes.
        row_shape: the shape of one input.
        probabilities: from uint8 `[images, size, size, 3]`, or features `[rows, 1, 1, length]`, to
            `[images, classes]`.
    """

    classes: tuple[str, ...]
    image_size: int
    row_shape: tuple[int, ...]
    probabilities: Callable[[np.ndarray], np.ndarray]

    def label(self, query: str | Path) -> Iterator[Answer]:
        """Streams answers for an image, a folder at any depth, or an npz or npy file of rows."""
        return self._answers(_query_pictures(Path(query).expanduser()))

    def _answers(self, pictures: Iterable[Picture]) -> Iterator[Answer]:
        for some in batches(decode_each(self._read, pictures), _BATCH):
            readable = [row for _, row in some if isinstance(row, np.ndarray)]
            found = iter(self.probabilities(np.stack(readable)) if readable else ())
            for name, row in some:
                if isinstance(row, InputError):
                    yield Answer(name, None, None, str(row))
                else:
                    chances = next(found)
                    yield Answer(name, self.classes[chances.argmax()], float(chances.max()))

    def _read(self, picture: Picture) -> tuple[str, np.ndarray | InputError]:
        try:
            row = decode(picture, self.image_size)
        except InputError as error:
            return picture.name, error
        _require_shape(picture.name, row.shape, self.row_shape)
        return picture.name, row


def predict(
    support: str | Path, query: str | Path, **model: str | Path | int | None
) -> Iterator[Answer]:
    """Labels `query` by the classes of `support`. `fit_classifier` takes the other arguments."""
    pictures = _query_pictures(Path(query).expanduser())  # Refused before the slow part.
    return fit_classifier(support, **model)._answers(pictures)  # type: ignore[arg-type]


def fit_classifier(
    support: str | Path,
    workdir: str | Path | None = None,
    *,
    backbone: str | None = None,
    weights: str | Path | None = None,
    image_size: int | None = None,
    test_inner_steps: int | None = None,
) -> Classifier:
    """Adapts a trained model, or a pretrained backbone with no training, to new classes.

    Args:
        support: class folders, or any other layout of labelled data. Shots may be uneven.
        workdir: that of a training run.
        backbone: instead, "resnet18" or "dinov2_small", under a cosine classifier.
        weights: a folder with the backbone's weights, in place of Hugging Face.
        image_size: for `backbone`; 224 by default.
        test_inner_steps: for `workdir`; by default as in its test.
    """
    if (workdir is None) == (backbone is None):
        raise InputError("Give either the workdir of a trained model, or backbone=dinov2_small.")
    if (image_size, test_inner_steps)[workdir is None] is not None:
        raise InputError("image_size goes with backbone only, and test_inner_steps with workdir.")
    check_image_size(image_size)
    classes = Catalogue(absolute(support), None, DataOptions()).listing("all")
    pictures = {name: list(members.pictures()) for name, members in classes.items()}
    if empty := [name for name, some in pictures.items() if not some]:
        raise InputError(f"Class {empty[0]!r} of {support} has no image; add one, or remove it.")
    if len(pictures) < 2:
        raise InputError(f"{support} has one class; give it a folder for each of two or more.")

    encoder: pretrained.Pretrained | None
    if workdir is None:
        encoder = pretrained.load_pretrained(str(backbone), weights)
        learner, state = cosine_classifier(pretrained.PRETRAINED[str(backbone)].width)
        size = image_size or pretrained.IMAGE_SIZE
        row_shape = (size, size, 3)
    else:
        model = load_model(workdir, weights=weights, test_inner_steps=test_inner_steps)
        learner, state, encoder = model.inductive_learner(), model.state, model.encoder()
        row_shape = model.row_shape
        size = row_shape[0]

    def rows(some: list[Picture]) -> np.ndarray:
        found = list(decode_each(functools.partial(decode, image_size=size), some))
        _require_shape(some[0].name, found[0].shape, row_shape)
        return np.stack(found)

    encode = encoder.encode if encoder else np.asarray
    every = [picture for some in pictures.values() for picture in some]
    inputs = np.concatenate([encode(rows(some)) for some in batches(every, _BATCH)])
    labels = np.arange(len(pictures)).repeat([len(some) for some in pictures.values()])
    probabilities = labeller(learner, state, inputs, labels)
    return Classifier(tuple(pictures), size, row_shape, lambda rows: probabilities(encode(rows)))


def write_answers(answers: Iterable[Answer], file: TextIO) -> None:
    """CSV with the columns path, label and probability, in which no text is a formula."""
    table = csv.writer(file, lineterminator="\n")
    table.writerow(Answer._fields[:3])
    for path, label, probability, _ in answers:
        chance = "" if probability is None else f"{probability:.4f}"
        table.writerow([spreadsheet_text(path), spreadsheet_text(label or ""), chance])


class _Unchanged(nn.Module):
    def __call__(self, features: jax.Array) -> jax.Array:
        return features


def cosine_classifier(width: int) -> tuple[learners.Learner, learners.LearnerState]:
    """DTN without a generator. Unlike a distance to the mean, it does not favour many shots."""
    learner = learners.dtn(_Unchanged(), generator="none", feature_width=width)
    return learner, learners.LearnerState({"temperature": np.float32(20)}, {}, {})


def _query_pictures(query: Path) -> Iterator[Picture]:
    if query.is_dir():
        if next(folders.image_files(query), None) is None:
            raise InputError(f"{query} holds no image; set query to an image or a folder of them.")
        return map(Picture, folders.image_files(query))
    if not query.exists():
        raise InputError(f"There is no folder or file {query}; correct query.")
    if query.suffix.casefold() in arrays.ARRAY_SUFFIXES:
        inputs = arrays.checked_inputs(arrays.stored_inputs(query), str(query))
        return arrays.pictures_of(inputs, range(len(inputs)), str(query))
    return iter([Picture(str(query))])


def _require_shape(name: str, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if found != expected:
        kind = f"vectors of {expected[2]} features" if expected[:2] == (1, 1) else "images"
        raise InputError(f"This model takes {kind}, and {name} is not one; give it {kind}.")
