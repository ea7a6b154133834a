"""Accuracy and speed of a frozen backbone with no training, as `metalearn predict` uses it.

  python benchmarks/pretrained.py --data=DIR [--backbone=dinov2_small]

It embeds the first images of each test class once, and draws its episodes from those.
"""

import time

import numpy as np
from absl import app, flags, logging

from metalearn_jax import data, evaluation, networks
from metalearn_jax.data.catalogue import Catalogue, DataOptions
from metalearn_jax.data.decoding import decode
from metalearn_jax.data.image_set import DecodedClass, ImageSet, Tally
from metalearn_jax.experiment.prediction import cosine_classifier

_DATA = flags.DEFINE_string("data", None, "As for `metalearn train`.", required=True)
_BACKBONE = flags.DEFINE_string("backbone", "dinov2_small", "Or resnet18.")
_IMAGE_SIZE = flags.DEFINE_integer("image_size", 224, "The side of the images.")
_IMAGES = flags.DEFINE_integer("images", 40, "For each class.", 20)
_EPISODES = flags.DEFINE_integer("episodes", 1000, "For each number of shots.")


def main(_: list[str]) -> None:
    backbone, tally = networks.load_pretrained(_BACKBONE.value), Tally()
    start = time.perf_counter()
    classes = (
        DecodedClass(
            name, None, [decode(p, _IMAGE_SIZE.value) for p in [*each.pictures()][: _IMAGES.value]]
        )
        for name, each in Catalogue(_DATA.value, None, DataOptions()).listing("test").items()
    )
    features = backbone.encode(np.stack(list(tally.counted(classes))))
    print(f"{len(features) / (time.perf_counter() - start):.1f} images a second, with decoding")
    images = ImageSet.from_record("test", features, tally.record())
    learner, state = cosine_classifier(features.shape[-1])
    for shots in (1, 5):
        score = evaluation.evaluate(
            learner, state, images, data.TaskShape(5, shots), _EPISODES.value
        )
        print(f"5-way {shots}-shot: {score}")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
