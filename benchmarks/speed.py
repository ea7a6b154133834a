"""Times the `metalearn` command and its peers in turn, on the same work and generated images.

  python benchmarks/speed.py [--only=second_order,protonet,...] [--peers=channels_last,...]

Each contender has a process of its own. A peer counts only if its loss and gradient on one batch
agree with ours. Each row is printed as Markdown when it is done, and each peer on standard error.
"""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from workloads import GROUPS, WORKLOADS

_PEERS = (
    "channels_last",
    "nchw",
    "vmap",
    "higher",
    "torchopt",
    "compile",
    "cuda_graphs",
    "textbook",
)
_ONLY = flags.DEFINE_list("only", None, "Workloads, their groups, or co_tham; all on a CPU.")
_CHOSEN = flags.DEFINE_list("peers", list(_PEERS), "Which to try.")
_SECONDS = flags.DEFINE_float("seconds", 3, "For which a peer is timed; we get about twice that.")
_PATIENCE = flags.DEFINE_float("patience", None, "Seconds after which a peer is given up.")
_EXTRAS = flags.DEFINE_list("extras", ["allocator", "bfloat16"], "Further timings, or none.")

_HERE = Path(__file__).parent
_TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_TEST_EPISODES = 2000
# Rounding can flip a ReLU or a pooling window, and inner steps magnify that.
_TOLERANCES = {"loss_error": 2e-3, "gradient_error": 0.1}

Result = dict[str, Any]


def run(*arguments: Any, environment: dict[str, str] | None = None, limit: float = 3600) -> Result:
    """Runs Python, and returns the JSON that it printed, its launch time and its peak memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command, launched = [sys.executable, *map(str, arguments)], time.time()
        process = subprocess.Popen(
            command, stdout=output, stderr=errors, env=os.environ | (environment or {})
        )
        timer = threading.Timer(limit, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        for file in (output, errors):
            file.seek(0)
        if status:
            raise RuntimeError(
                f"over {limit:.0f} s" if time.time() > launched + limit else errors.read()[-600:]
            )
        last = output.read().splitlines()[-1]
    found = json.loads(last) if last.startswith("{") else {}
    return found | {"launched": launched, "mebibytes": usage.ru_maxrss / 1024}


def generated_images(root: Path, size: int) -> Path:
    """Each class is a coarse pattern under noise. At 32 px the test split is as CIFAR-FS's."""
    folder, rng = root / f"images_{size}", np.random.default_rng(size)
    if not folder.exists():
        folder.mkdir()
        for split, count in (("train", 40), ("val", 20), ("test", 600 if size == 32 else 20)):
            classes = 64 if split == "train" else 20
            patterns = rng.integers(0, 64, (classes, 1, 4, 4, 3), np.uint8)
            coarse = patterns + rng.integers(0, 128, (classes, count, 4, 4, 3), np.uint8)
            images = np.concatenate(coarse).repeat(size // 4, 1).repeat(size // 4, 2)
            images += rng.integers(0, 64, images.shape, np.uint8)
            labels = np.repeat([f"{split}{label}" for label in range(classes)], count)
            np.savez(folder / f"{split}.npz", images=images, labels=labels)
    return folder


def time_ours(
    name: str, case: Result, source: Path, units: int, *extras: str, **options: Any
) -> Result:
    """Through the command, on about so many tasks or auxiliary batches."""
    workload = WORKLOADS[name]
    if workload.library:
        return run(_HERE / "ours.py", "library", name, source, units, **options)
    tasks, plan = units if workload.kind == "meta" else 4, ["--schedule=1M"]
    if case["auxiliary_ratio"]:
        batches = units if workload.kind == "auxiliary" else 1
        plan = ["--schedule=1A-1M", f"--auxiliary_ratio={batches / tasks}"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "metalearn_jax", "train", f"--workdir={folder}", f"--data={source}"]
        plan += [f"--{key}={value}" for key, value in workload.settings.items()]
        plan += [f"--tasks={tasks}", "--val_episodes=2", "--eval_episodes=2", *extras]
        found = run(*command, *plan, **options)
        found["start"] = Path(folder, "experiment.json").stat().st_mtime - found["launched"]
        if workload.kind == "test":
            command[2] = "evaluate"
            found = run(*command[:4], f"--eval_episodes={_TEST_EPISODES}", **options)
            (path,) = Path(folder).glob("evaluations/*.json")
            rate = json.loads(path.read_text())["episodes_per_second"]
            return found | {
                "rate": rate,
                "start": path.stat().st_mtime - found["launched"] - _TEST_EPISODES / rate,
            }
        result = json.loads(Path(folder, "result.json").read_text())
    first = result["history"][0]
    is_meta = workload.kind == "meta"
    return found | {
        "rate": result["tasks_per_second"] if is_meta else first["updates"] / first["seconds"]
    }


def applies(peer: str, name: str, on_gpu: bool) -> bool:
    kind = WORKLOADS[name].kind
    match peer:
        case "higher" | "torchopt":
            return name in GROUPS["second_order"]
        case "textbook":  # It takes minutes on larger images.
            return name in ("maml_32", "meta_sgd_32", "protonet")
        case "vmap":
            return name in GROUPS["second_order"] or (on_gpu and kind != "auxiliary")
    return on_gpu or peer != "cuda_graphs"


def time_peer(peer: str, folder: str, limit: float, **options: Any) -> Result:
    script = "textbook_peer.py" if peer == "textbook" else "torch_peer.py"
    found = run(_HERE / script, folder, peer, limit=limit, **options)
    if not all(found[name] <= most for name, most in _TOLERANCES.items()):
        raise RuntimeError(f"its result is not ours: {found}")
    return found


def row(name: str, root: Path, machine: Result) -> list[str]:
    with ProcessPoolExecutor(1) as pool:  # Or later processes would inherit this peak of memory.
        source = pool.submit(
            generated_images, root, WORKLOADS[name].settings["image_size"]
        ).result()
    on_gpu = machine["platform"] != "cpu"
    limit, peers = _PATIENCE.value or (30 if on_gpu else 180), {}
    with tempfile.TemporaryDirectory() as folder:
        case = run(_HERE / "ours.py", "prepare", name, source, folder, _SECONDS.value)
        for peer in (peer for peer in _CHOSEN.value if applies(peer, name, on_gpu)):
            try:
                found = peers[peer] = time_peer(peer, folder, limit)
                note = " ".join(
                    f"{key}={found[key]:.3g}"
                    for key in ("rate", "start", "mebibytes", *_TOLERANCES)
                )
            except RuntimeError as error:
                note = f"left out: {str(error).strip().splitlines()[-1]}"
            print(f"  {name}, {peer}: {note}", file=sys.stderr)
        best = max(peers, key=lambda peer: peers[peer]["rate"])
        units = 4 * int(peers[best]["rate"] * _SECONDS.value * (3 if on_gpu else 1.2) + 5)
        cache = {
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        cold = ours = time_ours(name, case, source, units, environment=cache)
        testing = case["kind"] == "test"
        if name in GROUPS["second_order"] or testing:  # Again, with the compiled programs at hand.
            ours = time_ours(name, case, source, units, environment=cache)
        rate, extras = cold["rate"] if testing else (cold["rate"] + ours["rate"]) / 2, ["-", "-"]
        if "allocator" in _EXTRAS.value and not on_gpu:
            tuned = time_ours(name, case, source, units, environment=cache | _TUNED_ALLOCATOR)
            peer_rate = time_peer(best, folder, limit, environment=_TUNED_ALLOCATOR)["rate"]
            extras[0] = f"{tuned['rate'] / peer_rate:.1f}"
        if "bfloat16" in _EXTRAS.value and name in GROUPS["brief"]:
            extras[1] = (
                f"{time_ours(name, case, source, units, '--precision=bfloat16')['rate']:.1f}"
            )
    flops = next((each["flops"] for each in peers.values() if "flops" in each), 0)
    share = f"{rate * flops / machine['flops']:.0%}" if flops and not testing else "-"
    start = f"{cold['start']:.0f}" if "start" in cold else "-"
    start += "" if ours is cold else f", {ours['start']:.1f}"
    memory = f"{ours['mebibytes']:.0f}, {peers[best]['mebibytes']:.0f}"
    ratio = f"**{rate / peers[best]['rate']:.1f}**"
    if testing:  # Only there does our rate include compiling.
        ratio += f", {ours['rate'] / peers[best]['rate']:.1f} cached"
    return [
        f"`{name}`",
        f"{rate:.1f}",
        f"{peers[best]['rate']:.1f} {best}",
        ratio,
        *extras,
        share,
        memory,
        start,
    ]


def main(argv: list[str]) -> None:
    if argv[1:] or {*(_ONLY.value or ())} - {*GROUPS, *WORKLOADS, "co_tham"}:
        raise app.UsageError(f"Give flags only; --only takes {', '.join([*GROUPS, *WORKLOADS])}.")
    machine = run(_HERE / "ours.py", "machine")
    only = _ONLY.value or ([*WORKLOADS, "co_tham"] if machine["platform"] == "cpu" else ["brief"])
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "torch"))
    print(
        f"{machine['device']}, {machine['cores']} cores, {machine['flops'] / 1e9:.0f} GFLOP/s; "
        f"{versions}\n\n"
        "| Workload | Ours | Fastest peer | Ratio | Tuned allocator | bfloat16 | Share of peak "
        f"| MiB (ours, peer) | Start (s) |\n|---|{'--:|' * 8}"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METALEARN_CACHE"] = f"{folder}/cache"
        for name in (
            name for each in only if each != "co_tham" for name in GROUPS.get(each, [each])
        ):
            print(f"| {' | '.join(row(name, Path(folder), machine))} |", flush=True)
        if "co_tham" in only:
            found = run(_HERE / "ours.py", "co_tham", generated_images(Path(folder), 32), 60)
            for score, quartiles in found.items():
                if isinstance(quartiles, list):
                    print("{0}: {2:+.1%} (quartiles {1:+.1%}, {3:+.1%})".format(score, *quartiles))


if __name__ == "__main__":
    app.run(main)
