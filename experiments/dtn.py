"""The tables and Figure 3 of the Diversity Transfer Network (Chen et al., 2020).

python experiments/dtn.py table1..table6|figure3 ... [--scale=paper]
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metalearn_jax import curricula, experiment
from study.claims import Claim, Study, gain, level, no_gain, scatter
from study.command import main
from study.runs import Test, changed, recipe
from study.tables import Cell, Pooled, Table

_SHOTS = (1, 5)
_COLUMNS = ("1-shot", "5-shot")
# Table 3. Each seed has its sequence under AT, and its accuracies under AT and under OAT.
_SEEDS = (
    ("13A-1M-2A-1M-1A-1M-2A-1M-2A-1M-5A", (58.60, 72.78), (62.78, 77.58)),
    ("11A-1M-7A-1M-7A-3M", (60.71, 74.10), (62.19, 76.82)),
    ("13A-1M-9A-1M-4A-2M", (61.61, 75.52), (63.45, 77.91)),
    ("18A-1M-2A-1M-1A-1M-2A-2M-1A-1M", (60.97, 75.77), (62.48, 77.22)),
    ("14A-1M-4A-1M-3A-2M-3A-2M", (62.37, 77.45), (63.17, 77.47)),
)
_BY_FEATURES = {
    2: (60.71, 75.56),
    4: (61.18, 76.17),
    16: (61.87, 76.76),
    32: (62.58, 77.14),
    64: (63.45, 77.91),
    96: (63.09, 77.45),
    128: (63.26, 77.99),
}
_META_EPOCHS, _AUXILIARY_EPOCHS = 6, 24
_NO_GENERATOR_OPTIONS = dict.fromkeys(("generator_dropout", "dropout_on_sum"))


def study(scale: str) -> Study:
    is_paper = scale == "paper"
    data = "mini_imagenet" if is_paper else "cifar_fs"
    # At the CPU scale Conv-4 on CIFAR-FS stands in for the deep network on miniImageNet.
    shallow = f"dtn_{data}_5shot"
    deep = f"deep_{shallow}" if is_paper else shallow
    usual: Any = recipe(deep)

    def row(*published: float | None, name: str = deep, **changes: Any) -> list[Cell]:
        """As in the authors' code, one model that is trained on 5 shots serves both tests."""
        return [
            Cell(changed(name, **changes), Test(shots), figure)
            for shots, figure in zip(_SHOTS, published, strict=True)
        ]

    def baseline(learner: str, *published: float) -> list[Cell]:
        return [
            Cell(changed(f"{learner}_{data}_{shots}shot"), Test(shots), figure)
            for shots, figure in zip(_SHOTS, published, strict=True)
        ]

    def under(sequence: str, *published: float) -> list[Cell]:
        """Each epoch keeps the length that it has under OAT."""
        epochs = "".join(curricula.written_epochs(sequence))
        if epochs == "".join(curricula.oat_epochs()):
            return row(*published)
        tasks = usual.tasks * epochs.count("M") // _META_EPOCHS
        batches = usual.tasks * usual.auxiliary_ratio * epochs.count("A") / _AUXILIARY_EPOCHS
        auxiliary = {"auxiliary_ratio": batches / tasks}
        if not batches:
            auxiliary = dict.fromkeys(("auxiliary_ratio", "auxiliary_learning_rate"))
        return row(*published, schedule=sequence, tasks=tasks, **auxiliary)

    oat, two_stage = row(63.45, 77.91), row(61.95, 76.52, schedule="two_stage")
    plain: dict[str, Any] = {"generator": "none", **_NO_GENERATOR_OPTIONS}
    delta: dict[str, Any] = {
        "generator": "delta_encoder",
        "batch_norm": "frozen",
        **_NO_GENERATOR_OPTIONS,
    }
    mini = {
        "MAML": baseline("maml", 48.70, 63.11),
        "ProtoNet": baseline("protonet", 49.42, 68.20),
        "Relation Net": baseline("relation_net", 50.44, 65.32),
        "DTN": row(57.89, 73.28, name=shallow),
    }
    others = {"CIFAR-100": row(71.5, 82.8, name="deep_dtn_cifar_fs_5shot" if is_paper else deep)}
    if is_paper:
        mini["Deep DTN"] = oat
        others["CUB"] = row(72.0, 85.1, name="deep_dtn_cub_5shot")
    by_seed = {
        f"Seed {seed + 1}": [
            cell._replace(seed=seed) for cell in (*under(sequence, *at), *row(*organised))
        ]
        for seed, (sequence, at, organised) in enumerate(_SEEDS)
    }
    generators = {
        "No generator": row(None, None, schedule="two_stage", **plain),
        "Gaussian": row(60.14, 75.57, schedule="two_stage", generator="gaussian"),
        "Delta-encoder": row(60.38, 73.44, schedule="two_stage", **delta),
        "Two-stage": two_stage,
        "OAT with no generator": row(None, None, **plain),
        "OAT": oat,
    }
    schedules = {
        "Meta-training": under("30M", 59.81, 74.97),
        "Two-stage": two_stage,
        "AT": row(62.65, 77.12, schedule="at", tasks=2 * usual.tasks),
        "OAT": oat,
    }
    counts = {
        f"{count} features": row(*published, generated_features=count)
        for count, published in _BY_FEATURES.items()
    }
    both = [f"{name} {shots}" for name in ("AT", "OAT") for shots in _COLUMNS]
    tables = {
        "table1": Table("Table 1: beside other learners", _COLUMNS, mini),
        "table2": Table("Table 2: other data", _COLUMNS, others, seeds=1),
        "table3": Table("Table 3: how AT and OAT vary with the seed", both, by_seed),
        "table4": Table("Table 4: generators", _COLUMNS, generators),
        "table5": Table("Table 5: schedules", _COLUMNS, schedules),
        "table6": Table("Table 6: the number of generated features", _COLUMNS, counts),
        "figure3": Table("Figure 3: the model", _COLUMNS, {"OAT": oat}, 1, draw=_draw_features),
    }
    return Study(tables, list(_claims(tables, is_paper)))


def _draw_features(workdir: Path) -> list[Path]:
    return [
        experiment.plot_generated(workdir, split, shots=shots)
        for shots in _SHOTS
        for split in ("train", "test")
    ]


def _claims(tables: dict[str, Table], is_paper: bool) -> Iterator[Claim]:
    comparisons = (
        (1, "DTN", "ProtoNet"),
        (4, "Two-stage", "Gaussian"),
        (4, "Two-stage", "Delta-encoder"),
        (4, "Two-stage", "No generator"),
        (4, "OAT", "OAT with no generator"),
        (5, "OAT", "Meta-training"),
        (5, "OAT", "Two-stage"),
        (5, "OAT", "AT"),
        (6, "64 features", "2 features"),
    )
    for column, shots in enumerate(_COLUMNS):
        for number, label in ((1, "DTN"), (1, "Deep DTN"), (2, "CIFAR-100"), (2, "CUB")):
            if cells := tables[f"table{number}"].rows.get(label):
                # The splits of Table 2 are not those of our benchmarks.
                is_same_data = is_paper and number == 1
                text = f"Table {number}: accuracy of {label}, {shots}"
                yield level(text, cells[column], is_same_data)
        at, oat = (
            Pooled(tuple(cells[start + column] for cells in tables["table3"].rows.values()))
            for start in (0, len(_SHOTS))
        )
        yield scatter(f"Table 3: AT's deviation between seeds over OAT's, {shots}", at, oat)
        yield gain(f"Table 3: OAT over AT of equal length, {shots}", oat, at)
        for number, better, worse in comparisons:
            rows = tables[f"table{number}"].rows
            ahead, behind = rows[better][column], rows[worse][column]
            # Ours is a mean, and the paper prints the best of its five seeds.
            if ahead == tables["table5"].rows["OAT"][column]:
                ahead = ahead._replace(published=oat.published)
            source = "Control" if behind.published is None else f"Table {number}"
            yield gain(f"{source}: {better} over {worse}, {shots}", ahead, behind)
        most, usual = (tables["table6"].rows[f"{count} features"][column] for count in (128, 64))
        yield no_gain(f"Table 6: no gain of 128 features over 64, {shots}", most, usual)


if __name__ == "__main__":
    main(study)
