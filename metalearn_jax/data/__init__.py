"""Images by class, and the episodes and tasks drawn from them."""

from metalearn_jax.data.decoding import read_image
from metalearn_jax.data.episodes import (
    Episode,
    Episodes,
    Moment,
    Sampler,
    TaskShape,
    random_classes,
)
from metalearn_jax.data.image_set import Dataset, ImageSet
from metalearn_jax.data.sources import load_dataset, load_splits
from metalearn_jax.data.tasks import Examples, Task, load_task, to_inputs

__all__ = [
    "Dataset",
    "Episode",
    "Episodes",
    "Examples",
    "ImageSet",
    "Moment",
    "Sampler",
    "Task",
    "TaskShape",
    "load_dataset",
    "load_splits",
    "load_task",
    "random_classes",
    "read_image",
    "to_inputs",
]
