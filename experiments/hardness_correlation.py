"""How well each hardness score ranks a trained model's validation episodes by their error.

python experiments/hardness_correlation.py --workdir=DIR
"""

import jax
import jax.numpy as jnp
from absl import app, flags, logging
from scipy.stats import spearmanr

from metalearn_jax import data, experiment, hardness, learners, tuned_jit
from metalearn_jax.experiment.defaults import HARDNESS_SCORES

_WORKDIR = flags.DEFINE_string("workdir", None, "That of a finished run.", required=True)
_EPISODES = flags.DEFINE_integer("episodes", 1000, "How many to rank.", 3)


def main(_: list[str]) -> None:
    learner, state, settings, _splits = experiment.load_model(_WORKDIR.value)
    (images,) = data.load_splits(settings.data, ["val"], settings.image_size)
    shape = data.TaskShape(settings.ways, settings.shots, settings.queries)

    def measure(pixels: jax.Array, episode: data.Episode) -> tuple[jax.Array, list[jax.Array]]:
        task = data.load_task(pixels, episode)
        prediction = learners.solve(learner, state, task)
        features = prediction.features.reshape(shape.ways, shape.queries, -1)
        error = jnp.mean(prediction.logits.argmax(-1) != task.query.labels)
        return error, [getattr(hardness, name)(features) for name in HARDNESS_SCORES]

    each = tuned_jit(lambda pixels, batch: jax.lax.map(lambda one: measure(pixels, one), batch))
    errors, scores = each(images.images, data.Episodes(images, shape).batch(range(_EPISODES.value)))
    for name, values in zip(HARDNESS_SCORES, scores, strict=True):
        print(f"{name}: {spearmanr(values, errors).statistic:.2f}")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
