"""What `speed.py` times."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    """One row of the table.

    Attributes:
        settings: those that differ from the defaults of `metalearn train`.
        kind: "meta" or "auxiliary" updates, or "test" episodes.
        library: time `training.train` on this network, instead of the command.
    """

    settings: dict[str, Any]
    kind: str = "meta"
    library: str | None = None


def _of(learner: str, shots: int, size: int = 32, **others: Any) -> dict[str, Any]:
    return {"learner": learner, "shots": shots, "image_size": size, **others}


def _first_order(suffix: str, **backbone: Any) -> dict[str, Workload]:
    learners = ("protonet", "relation_net", "mtl", "dtn")
    return {f"{name}{suffix}": Workload(_of(name, 5, **backbone)) for name in learners} | {
        f"dtn_auxiliary{suffix}": Workload(_of("dtn", 5, **backbone), "auxiliary")
    }


GROUPS = {
    "second_order": {
        f"{learner}_{size}": Workload(_of(learner, shots, size))
        for learner, shots in (("maml", 1), ("meta_sgd", 5))
        for size in (28, 32, 84)
    },
    "first_order": _first_order("") | _first_order("_resnet12", backbone="resnet12"),
    "testing": {
        f"test_{learner}": Workload(_of(learner, 1 if learner == "maml" else 5), "test")
        for learner in ("protonet", "relation_net", "mtl", "dtn", "maml", "meta_sgd")
    },
    "others": {
        "maml_20_ways": Workload(_of("maml", 1, 28, ways=20, queries=5)),
        "maml_10_steps": Workload(_of("maml", 1, inner_steps=10)),
        "maml_64": Workload(_of("maml", 1, 64, inner_rate=0.01)),
        "protonet_224": Workload(_of("protonet", 1, 224, queries=5)),
        "meta_sgd_transductive": Workload(_of("meta_sgd", 1, batch_norm="transductive")),
        "library_48_channels": Workload(_of("maml", 1), library="conv4_48"),
        "library_flax_layers": Workload(_of("maml", 1), library="flax_layers"),
    },
}
WORKLOADS = {name: each for group in GROUPS.values() for name, each in group.items()}
# Few enough for a rented GPU.
GROUPS["brief"] = {name: WORKLOADS[name] for name in ("maml_32", "meta_sgd_84", "protonet")}
