"""Kills `metalearn train` at random moments, and checks that it ends as an unbroken run does.

  python benchmarks/kills.py [--kills=20]

Checkpoints are made all the time, so that many of the kills come during a save.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

_KILLS = flags.DEFINE_integer("kills", 20, "For each run.")
_RUNS = flags.DEFINE_list("runs", ["meta_sgd", "mtl", "dtn"], "Which to try.")

_SMALL = "--image_size=16 --backbone=conv4_32 --queries=5 --val_episodes=20 --eval_episodes=20"
_FLAGS = {
    "meta_sgd": "--curriculum=co_tham_hsic --tasks=8000",
    "mtl": "--curriculum=hard_tasks --tasks=2400",
    "dtn": "--schedule=oat --tasks=480 --feature_width=128 --generated_features=16",
}


def start(learner: str, workdir: Path, *extras: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "metalearn_jax", "train", f"--workdir={workdir}", *extras]
    command += [f"--learner={learner}", *_SMALL.split(), *_FLAGS[learner].split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kill_once(learner: str, workdir: Path, delay: float) -> bool:
    """Kills a run `delay` seconds after its first update. False if it had finished."""

    def claimed() -> int:  # The record is written just before the first update.
        record = workdir / "experiment.json"
        return record.stat().st_mtime_ns if record.exists() else 0

    before, process = claimed(), start(learner, workdir, "--checkpoint_seconds=0")
    while claimed() == before and process.poll() is None:
        time.sleep(0.01)
    time.sleep(delay)
    process.kill()
    return process.wait() < 0


def main(_: list[str]) -> None:
    for learner in _RUNS.value:
        with tempfile.TemporaryDirectory() as folder:
            unbroken, broken, rng = Path(folder, "a"), Path(folder, "b"), random.Random(learner)
            start(learner, unbroken).wait()
            kills = in_save = 0
            for _kill in range(_KILLS.value):
                kills += kill_once(learner, broken, rng.uniform(0, 4))
                in_save += any(broken.glob("checkpoints/*tmp*"))
            done = (broken / "curves.jsonl").read_text().count("\n")
            start(learner, broken).wait()
            total = (broken / "curves.jsonl").read_text().count("\n")
            names = ("best.msgpack", "last.msgpack", "curves.jsonl")
            same = all((unbroken / n).read_bytes() == (broken / n).read_bytes() for n in names)
            print(
                f"{learner}: {kills} kills in the first {done / total:.0%} of the run, {in_save} "
                f"during a save; {'identical' if same else 'DIFFERENT'}",
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
