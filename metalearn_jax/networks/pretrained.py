"""Published weights in Linen modules. They are read from safetensors, which holds no code."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from metalearn_jax.compilation import in_batches
from metalearn_jax.errors import InputError
from metalearn_jax.networks.backbones import ResNet18
from metalearn_jax.networks.passes import Tree
from metalearn_jax.networks.vision_transformer import VisionTransformer

IMAGE_SIZE = 224
_WEIGHTS = "model.safetensors"
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Release(NamedTuple):
    """A published network.

    Attributes:
        repository: its name on Hugging Face.
        module: makes its Linen module.
        width: the length of its features.
        trained_on: the data that it has seen.
        renames: substitutions that turn the path of a variable here into its published name.
    """

    repository: str
    module: Callable[[], nn.Module]
    width: int
    trained_on: str
    renames: dict[str, str]


PRETRAINED = {
    "resnet18": Release(
        "timm/resnet18.a1_in1k",
        ResNet18,
        512,
        "ImageNet-1k, with its labels",
        {
            r"skip\.kernel": "downsample.0.weight",
            r"skip\.": "downsample.1.",
            r"conv(\d)\.(?!kernel)": r"bn\1.",
            r"(layer\d)_": r"\1.",
            r"(kernel|scale)$": "weight",
            r"(mean|var)$": r"running_\1",
        },
    ),
    "dinov2_small": Release(
        "facebook/dinov2-small",
        VisionTransformer,
        384,
        "LVD-142M, which includes ImageNet, without labels",
        {
            r"^block": "encoder.layer.",
            r"(query|key|value)": r"attention.attention.\1",
            r"mix": "attention.output.dense",
            r"(fc\d)": r"mlp.\1",
            r"scale(\d)": r"layer_scale\1.lambda1",
            r"^patches": "embeddings.patch_embeddings.projection",
            r"^positions": "embeddings.position_embeddings",
            r"^class_token": "embeddings.cls_token",
            r"^norm\.": "layernorm.",
            r"(kernel|scale)$": "weight",
        },
    ),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A frozen network. `data.load_dataset` takes it as its `encoder`.

    Attributes:
        module: takes pixels that are standardised by ImageNet's means and deviations.
        variables: what `module.apply` takes.
        key: the network's name and a hash of its weights.
    """

    module: nn.Module
    variables: Tree
    key: str

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 `[images, height, width, 3]` to float32 `[images, 1, 1, features]`."""
        if pixels.dtype != np.uint8:
            raise InputError("A pretrained backbone takes images; for features use backbone=dense.")
        return self._apply(self.variables, pixels)[:, None, None]

    @functools.cached_property
    def _apply(self) -> Callable[[Tree, np.ndarray], np.ndarray]:
        return in_batches(
            lambda variables, pixels: self.module.apply(
                variables, (pixels / 255 - _MEAN) / _DEVIATION
            )
        )


def load_pretrained(name: str, weights: str | Path | None = None) -> Pretrained:
    """Loads "resnet18" or "dinov2_small" from Hugging Face, or from the folder `weights`."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    if name not in PRETRAINED:
        raise InputError(f"No weights exist for {name!r}; choose from {', '.join(PRETRAINED)}.")
    release = PRETRAINED[name]
    path = Path(weights).expanduser() if weights else _download(release.repository)
    content = (path / _WEIGHTS if path.is_dir() else path).read_bytes()
    try:
        published = load(content)
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or no safetensors file; fetch it again.") from error
    module, image = release.module(), np.zeros((1, IMAGE_SIZE, IMAGE_SIZE, 3), np.float32)
    variables = {}
    for place, shaped in flatten_dict(
        jax.eval_shape(module.init, jax.random.key(0), image)
    ).items():
        key = published_name(release, place)
        if key not in published or published[key].size != shaped.size:
            raise InputError(
                f"{path} has no fitting {key}; use the weights of {release.repository}."
            )
        array = published[key].astype(np.float32)
        if place[-1] == "kernel":  # PyTorch puts the outputs first and the inputs second.
            array = array.transpose(*range(2, array.ndim), 1, 0)
        variables[place] = array.reshape(shaped.shape)
    key = f"{name}:{hashlib.sha256(content).hexdigest()[:16]}"
    return Pretrained(module, jax.device_put(unflatten_dict(variables)), key)


def published_name(release: Release, place: tuple[str, ...]) -> str:
    name = ".".join(place[1:])
    for pattern, replacement in release.renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, _WEIGHTS))
    except OSError as error:
        raise InputError(
            f"Cannot download {repository} from Hugging Face; check the network, or set weights to "
            f"a folder with its {_WEIGHTS}."
        ) from error
