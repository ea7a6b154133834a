"""Peak memory of `metalearn train`, apart from mapped files such as the decoded images. Linux only.

  python benchmarks/memory.py --data=MINI_IMAGENET_DIR

It compares 4 with 64 tasks per batch, and the data with ten times as many training images.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

_DATA = flags.DEFINE_string("data", None, "A folder of train/<class>/<image>.", required=True)
_SHORT = ("--learner=maml", "--tasks=128", "--schedule=1M", "--val_episodes=4", "--eval_episodes=4")


def peak_mebibytes(process: subprocess.Popen[bytes]) -> float:
    """Samples the process's anonymous resident memory until it ends."""
    peak = 0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("RssAnon"):
                peak = max(peak, int(line.split()[1]))
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak / 1024


def training_peak(*options: str) -> float:
    """Of the second of two runs, so that neither decoding nor compiling counts."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as workdir:
            command = [sys.executable, "-m", "metalearn_jax", "train", f"--workdir={workdir}"]
            quiet = subprocess.DEVNULL
            process = subprocess.Popen([*command, *_SHORT, *options], stdout=quiet, stderr=quiet)
            peak = peak_mebibytes(process)
    return peak


def with_training_images_repeated(source: Path, copy: Path, times: int) -> None:
    for split in ("val", "test"):
        (copy / split).symlink_to(source / split)
    for image in source.glob("train/*/*"):
        folder = copy / "train" / image.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(times):
            (folder / f"{number}_{image.name}").symlink_to(image)


def main(_: list[str]) -> None:
    source = Path(_DATA.value).resolve()
    for size in (4, 64):
        peak = training_peak(f"--data={source}", f"--tasks_per_batch={size}")
        print(f"{size} tasks per batch: {peak:.0f} MiB", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        with_training_images_repeated(source, Path(folder), 10)
        peak = training_peak(f"--data={folder}", "--tasks_per_batch=4")
        print(f"4 tasks per batch, ten times the images: {peak:.0f} MiB")


if __name__ == "__main__":
    app.run(main)
