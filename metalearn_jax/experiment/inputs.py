"""From an experiment's settings to its data."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from metalearn_jax.data.catalogue import DataOptions, absolute, is_path
from metalearn_jax.data.sources import WORDNET
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.networks.pretrained import PRETRAINED, Pretrained, load_pretrained

DATA_OPTIONS = tuple(field.name for field in dataclasses.fields(DataOptions))
DATA_SETTINGS = ("data", "hierarchy", *DATA_OPTIONS)
PATH_SETTINGS = ("data", "hierarchy", "data_dir", "class_lists", "weights")


def data_arguments(settings: Settings) -> dict[str, Any]:
    """What `load_dataset` and `load_splits` take, but for the source and the encoder."""
    return {name: getattr(settings, name) for name in ("image_size", "hierarchy", *DATA_OPTIONS)}


def load_encoder(settings: Settings) -> Pretrained | None:
    if settings.backbone not in PRETRAINED:
        return None
    return load_pretrained(settings.backbone, settings.weights)


def with_absolute_paths(settings: Settings) -> Settings:
    paths = {name: path for name in PATH_SETTINGS if (path := getattr(settings, name))}
    if not is_path(settings.data, settings.data_dir):
        del paths["data"]
    if settings.hierarchy == WORDNET:
        del paths["hierarchy"]
    changes: dict[str, Any] = {name: str(absolute(path)) for name, path in paths.items()}
    return dataclasses.replace(settings, **changes)


def is_same_source(settings: Settings, data: str) -> bool:
    return with_absolute_paths(dataclasses.replace(settings, data=data)).data == settings.data


def agreed(settings: Settings, data: Any) -> str:
    """What all the processes of a run must have in common. Their paths may differ."""
    values = {name: value for name, value in vars(settings).items() if name not in PATH_SETTINGS}
    return json.dumps([values, data])


def shareable(settings: Settings) -> dict[str, Any]:
    """Results get shared, so they name files without their paths."""
    values = dataclasses.asdict(settings)
    return values | {name: values[name] and Path(values[name]).name for name in PATH_SETTINGS}
