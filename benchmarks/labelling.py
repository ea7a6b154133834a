"""Times `metalearn predict` and a PyTorch script, whole, on the same ProtoNet and PNG files.

python benchmarks/labelling.py [IMAGES]
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def peer(root: Path) -> None:
    import torch
    from torch_networks import Pass, flatten

    arrays = {name: torch.tensor(array) for name, array in np.load(root / "state.npz").items()}
    arrays = {name: a.permute(3, 2, 0, 1) if a.ndim == 4 else a for name, a in arrays.items()}

    def embed(files: list[Path]) -> torch.Tensor:
        pixels = torch.from_numpy(np.array([Image.open(file).convert("RGB") for file in files]))
        images = (pixels / 63.75 - 2).permute(0, 3, 1, 2)
        return flatten(Pass(arrays, arrays).backbone("conv4_64", images))

    classes, files = sorted(root.glob("support/*")), sorted(root.glob("query/*"))
    means = torch.stack([embed(list(each.iterdir())).mean(0) for each in classes])
    print("file,label")
    for start in range(0, len(files), 128):
        batch = files[start : start + 128]
        for file, label in zip(batch, torch.cdist(embed(batch), means).argmin(1), strict=True):
            print(f"{file},{classes[label].name}")


def prepare(root: Path, count: int) -> None:
    from flax.traverse_util import flatten_dict

    from metalearn_jax import data, experiment

    settings = experiment.Settings(learner="protonet", image_size=32, tasks=100, schedule="1M")
    experiment.run_experiment(settings, root / "run", progress=False)
    params, statistics, _ = experiment.load_model(root / "run").state
    np.savez(
        root / "state.npz", **flatten_dict(params, sep="/"), **flatten_dict(statistics, sep="/")
    )
    images = data.load_dataset("glyphs", 32).test
    rows = {f"query/{n:06}": n % images.starts[5] for n in range(count)}
    rows |= {f"support/c{c}/{n}": images.starts[c] + n for c in range(5) for n in range(5)}
    for name, row in rows.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images.images[row]).save(root / f"{name}.png")


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METALEARN_CACHE"] = f"{folder}/cache"
        prepare(Path(folder), count)
        ours = ["-m", "metalearn_jax", "predict", f"--workdir={folder}/run"]
        ours += [f"--{part}={folder}/{part}" for part in ("support", "query")]
        labels = []
        for name, arguments in {
            "ours": ours,
            "ours again": ours,
            "peer": [__file__, folder],
        }.items():
            started = time.perf_counter()
            printed = subprocess.check_output([sys.executable, *arguments], text=True)
            print(f"{name}: {time.perf_counter() - started:.1f} s")
            labels.append([row["label"] for row in csv.DictReader(printed.splitlines())])
        print(f"{np.mean(np.equal(labels[0], labels[-1])):.2%} of the labels agree")


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else "10000"
    main(int(argument)) if argument.isdigit() else peer(Path(argument))
