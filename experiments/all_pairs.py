"""Trains every learner under every curriculum for a few tasks, through `metalearn train`.

  python experiments/all_pairs.py --workdir=DIR

It checks that the pairs work, not how well. Finished pairs are skipped.
"""

import itertools
from pathlib import Path

from absl import app, flags, logging

from metalearn_jax.cli.main import run
from metalearn_jax.experiment.defaults import CURRICULUM_DEFAULTS, LEARNER_DEFAULTS

_WORKDIR = flags.DEFINE_string("workdir", None, "Holds one folder per pair.", required=True)
_LEARNERS = flags.DEFINE_list("learners", list(LEARNER_DEFAULTS), "Which to train.")
_SMALL = ("--image_size=16", "--queries=2", "--tasks=8", "--val_episodes=2", "--eval_episodes=10")


def main(_: list[str]) -> int:
    failures = 0
    for learner, curriculum in itertools.product(_LEARNERS.value, CURRICULUM_DEFAULTS):
        workdir = Path(_WORKDIR.value, f"{learner}_{curriculum}")
        pair = (f"--learner={learner}", f"--curriculum={curriculum}", f"--workdir={workdir}")
        if not (workdir / "result.json").exists():
            print(f"{learner} under {curriculum}", flush=True)
            failures += run(["train", *_SMALL, *pair]) != 0
    print(f"{failures} pairs failed")
    return min(failures, 1)


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
