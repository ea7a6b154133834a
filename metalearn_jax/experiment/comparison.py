"""What `metalearn compare` does: runs grouped by configuration, tested on identical episodes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metalearn_jax.errors import InputError
from metalearn_jax.evaluation.intervals import Estimate, estimate, paired_difference
from metalearn_jax.experiment import results
from metalearn_jax.experiment.commands import evaluate_experiment
from metalearn_jax.experiment.defaults import with_defaults
from metalearn_jax.experiment.inputs import DATA_SETTINGS
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.experiment.workdir import RESULT, load_model

COMPARE_SETTINGS = ("data", "data_dir", "ways", "shots", "queries", "eval_episodes", "seed")
# The protocol covers the data. The others do not change what is learned.
_NOT_CONFIGURATION = {*DATA_SETTINGS, "weights", "seed", "eval_episodes", "chunk_size"} - {
    "hierarchy"
}


class Group(NamedTuple):
    """The runs of one configuration.

    Attributes:
        name: its learner, its curriculum, and the settings that set it apart.
        workdirs: the run of each seed.
        accuracy: over its seeds and the shared episodes.
        difference: its accuracy less the baseline's; None for the baseline.
    """

    name: str
    workdirs: dict[int, Path]
    accuracy: Estimate
    difference: Estimate | None


class Comparison(NamedTuple):
    """The groups from best to worst, and the protocol of their test."""

    groups: list[Group]
    protocol: dict[str, Any]


def compare(
    workdirs: Sequence[str | Path],
    difficulty: str = "random",
    across_batch_norm: bool = False,
    **changes: Any,
) -> Comparison:
    """Tests finished runs on the same episodes. The first one's configuration is the baseline.

    Args:
        workdirs: those of training runs.
        difficulty: as in `evaluate_experiment`.
        across_batch_norm: rank runs even if their batch-norm modes differ.
        **changes: any of `COMPARE_SETTINGS`. By default the episodes are those of the lowest seed,
            and as many as the longest test had.

    Raises:
        InputError: if the protocols differ; the message says how.
    """
    paths = list(
        {Path(path).expanduser().resolve(): Path(path).expanduser() for path in workdirs}.values()
    )
    if not paths:
        raise InputError("No run is given; list the work directories to compare.")
    finished = {path: _finished(path) for path in paths}
    protocols = {path: result["protocol"] for path, result in finished.items()}
    free = {*changes, *["batch_norm"] * across_batch_norm}
    _require_one_protocol(protocols, free)
    test = {
        "seed": min(protocol["seed"] for protocol in protocols.values()),
        "eval_episodes": max(protocol["episodes"] for protocol in protocols.values()),
    } | changes

    runs: dict[tuple[Any, ...], dict[int, Path]] = {}
    for path, result in finished.items():
        settings = dataclasses.asdict(Settings(**result["settings"]))
        key = tuple(item for item in settings.items() if item[0] not in _NOT_CONFIGURATION)
        twin = runs.setdefault(key, {}).setdefault(settings["seed"], path)
        if twin != path:
            raise InputError(f"{twin} and {path} are one configuration and seed; leave one out.")
    tested = {path: _tested(path, finished[path], difficulty, test) for path in paths}
    _require_one_protocol({path: result["protocol"] for path, result in tested.items()}, free)

    accuracies = [
        {seed: np.array(tested[path]["episode_accuracies"]) for seed, path in seeds.items()}
        for seeds in runs.values()
    ]
    names = _names([dict(key) for key in runs])
    groups = [
        Group(name, seeds, estimate(own), paired_difference(own, accuracies[0]) if place else None)
        for place, (name, seeds, own) in enumerate(
            zip(names, runs.values(), accuracies, strict=True)
        )
    ]
    modes = sorted({protocol["batch_norm"] for protocol in protocols.values()})
    protocol = tested[paths[0]]["protocol"] | {"batch_norm": " or ".join(modes)}
    return Comparison(sorted(groups, key=lambda group: -group.accuracy.mean), protocol)


def _finished(workdir: Path) -> dict[str, Any]:
    if not (workdir / RESULT).is_file():
        raise InputError(f"{workdir} holds no finished run; let `metalearn train` finish there.")
    return results.read_result(workdir / RESULT)


def _tested(
    workdir: Path, own: dict[str, Any], difficulty: str, test: dict[str, Any]
) -> dict[str, Any]:
    """A stored result on these episodes, or else a new one."""
    asked = {"episodes" if name == "eval_episodes" else name: value for name, value in test.items()}
    keys = ("fingerprint", "classes", "ways", "shots", "queries", "test_inner_steps")
    wanted = {key: own["protocol"][key] for key in keys} | asked | {"difficulty": difficulty}
    if difficulty == "random" and not {"data", "data_dir"} & test.keys():
        state = results.state_digest(load_model(workdir).state)
        others = map(results.read_result, sorted(workdir.glob("evaluations/[!.]*.json")))
        for result in (own, *(other for other in others if other.get("state") == state)):
            if all(result["protocol"][key] == value for key, value in wanted.items()):
                return result
    return evaluate_experiment(workdir, difficulty, **test)[0]


def _require_one_protocol(protocols: dict[Path, dict[str, Any]], free: set[str]) -> None:
    (first, expected), *others = protocols.items()
    for path, protocol in others:
        if found := list(_differences(expected, protocol, free)):
            remedy = "compare runs of one protocol"
            if all(difference.startswith("batch_norm") for difference in found):
                remedy += ", or set across_batch_norm"
            raise InputError(f"{first} and {path} cannot be ranked: {'; '.join(found)}; {remedy}.")


def _differences(one: dict[str, Any], other: dict[str, Any], free: set[str]) -> Iterator[str]:
    for split, names in one["classes"].items():
        others = other["classes"][split]
        if unshared := sorted(set(names) ^ set(others)):
            yield (
                f"the {split} classes differ ({len(names)} against {len(others)}, and only one has "
                f"{unshared[0]!r})"
            )
        elif one["image_size"] == other["image_size"] and (
            one["fingerprint"][split] != other["fingerprint"][split]
        ):
            yield f"the {split} images differ ({one['data']} against {other['data']})"
    for name in ("image_size", "batch_norm", "ways", "shots", "queries"):
        if name not in free and one[name] != other[name]:
            yield f"{name} is {one[name]} against {other[name]}"
    seen = [(each.get("pretraining") or {}).get("weights", "none") for each in (one, other)]
    if seen[0] != seen[1]:
        yield f"pretraining is {seen[0]} against {seen[1]}"
    if one["superclasses"] != other["superclasses"]:
        yield "the superclasses of the test classes differ"


def _names(configurations: list[dict[str, Any]]) -> list[str]:
    varied = [
        name for name in configurations[0] if len({each[name] for each in configurations}) > 1
    ]
    names = []
    for each in configurations:
        core = {name: each[name] for name in ("learner", "curriculum")}
        usual = vars(with_defaults(Settings(**core)))
        extras = [
            f"{name}={each[name]}" for name in varied if each[name] not in (None, usual[name])
        ]
        names.append(" ".join([*core.values(), *extras]))
    return names
