"""Images by class, and the episodes and tasks drawn from them."""

from metalearn_jax.data.catalogue import DataOptions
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
from metalearn_jax.data.inspection import Inspection, inspect_data
from metalearn_jax.data.sources import from_arrays, load_dataset, load_splits
from metalearn_jax.data.tasks import Examples, Task, load_task, to_inputs

__all__ = [
    "DataOptions",
    "Dataset",
    "Episode",
    "Episodes",
    "Examples",
    "ImageSet",
    "Inspection",
    "Moment",
    "Sampler",
    "Task",
    "TaskShape",
    "from_arrays",
    "inspect_data",
    "load_dataset",
    "load_splits",
    "load_task",
    "random_classes",
    "read_image",
    "to_inputs",
]
