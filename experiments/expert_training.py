"""The tables and figures of Expert Training (Zhou, Wang, Cai, Zhou, Hu and Wang).

python experiments/expert_training.py table1..table6|figure6|figure7|mini ... [--scale=paper]
"""

from collections.abc import Iterator
from typing import Any

from study.claims import Claim, Study, gain, larger_gain
from study.command import main
from study.runs import Test, changed
from study.tables import Cell, Table

_SHOTS = (1, 5)
_COLUMNS = ("1-shot", "5-shot")
_HSIC = {"curriculum": "co_tham_hsic"}
_LAMBDA = {1: "1/4", 5: "1/3"}
# A third of the paper's tasks, with a rate that decays so that so short a run ends settled.
_SHORTER = {"tasks": 20_000, "rate_decay": "cosine", "schedule": "6M"}


def study(scale: str) -> Study:
    # CIFAR-FS stands in for both of the paper's data sets at the CPU scale.
    mini, sketch = (
        ("mini_imagenet", "tiered_imagenet_sketch") if scale == "paper" else ("cifar_fs",) * 2
    )

    def row(learner: str, *published: float, data: str = mini, **changes: Any) -> list[Cell]:
        return [
            Cell(changed(f"{learner}_{data}_{shots}shot", **changes), Test(shots), figure)
            for shots, figure in zip(_SHOTS, published, strict=True)
        ]

    def by_hierarchy(curriculum: str, *published: float) -> list[Cell]:
        hierarchy = "wordnet" if scale == "paper" else None
        return row("meta_sgd", *published, curriculum=curriculum, hierarchy=hierarchy)

    uniform, hsic = row("meta_sgd", 49.50, 63.90), row("meta_sgd", 50.58, 67.42, **_HSIC)
    sketches = {
        "Uniform on sketches": row("meta_sgd", 51.24, 67.46, data=sketch),
        "HSIC on sketches": row("meta_sgd", 51.92, 68.31, data=sketch, **_HSIC),
    }
    maml, maml_hsic = row("maml", 48.47, 62.98), row("maml", 49.54, 66.10, **_HSIC)
    rows = {
        "table1": {
            "Uniform": uniform,
            "Se-THAM": by_hierarchy("se_tham", 48.20, 64.64),
            "Pairwise": row("meta_sgd", 50.64, 64.81, curriculum="co_tham_pairwise"),
            "Hausdorff": row("meta_sgd", 49.86, 67.42, curriculum="co_tham_hausdorff"),
            "HSIC": hsic,
        },
        "table2": {"Uniform": uniform, "HSIC": hsic} | (sketches if scale == "paper" else {}),
        "table3": {
            "Uniform": uniform,
            "Reversed": row("meta_sgd", 49.29, 65.29, **_HSIC, phases="hard,easy"),
            "Probabilistic": by_hierarchy("probabilistic_et", 47.96, 65.60),
            "HSIC": hsic,
        },
        "table4": {
            "MAML": maml,
            "MAML with HSIC": maml_hsic,
            "Relation Net": row("relation_net", 51.02, 64.78),
            "Relation Net with HSIC": row("relation_net", 51.24, 66.00, **_HSIC),
        },
        "table5": {
            "MAML": maml,
            "MAML with hard tasks": row("maml", 49.10, 64.10, curriculum="hard_tasks"),
            "MAML with HSIC": maml_hsic,
            "MTL": row("mtl", 60.20, 74.30),
            "MTL with hard tasks": row("mtl", 61.20, 75.50, curriculum="hard_tasks"),
            "MTL with HSIC": row("mtl", 62.01, 75.27, **_HSIC),
        },
    }
    titles = (
        "Table I: Meta-SGD under each measure of hardness",
        "Table II: Meta-SGD on each data set",
        "Table III: Meta-SGD under other schedules",
        "Table IV: other learners",
        "Table V: beside hard-task mining",
    )
    tables = {
        name: Table(title, _COLUMNS, each)
        for title, (name, each) in zip(titles, rows.items(), strict=True)
    }
    tables["table6"] = _by_difficulty(*(cells[1] for cells in sketches.values()))
    tables["figure6"] = _by_lambda(uniform, hsic)
    tables["figure7"] = _by_batch_size(maml[0])
    if scale == "cpu":
        tables["mini"] = _on_the_papers_data({"Uniform": uniform[0], "HSIC": hsic[0]})
    return Study(tables, list(_claims(tables)))


def _on_the_papers_data(cells: dict[str, Cell]) -> Table:
    recipe = "meta_sgd_mini_imagenet_1shot"
    rows = {
        label: [cell._replace(run=changed(recipe, **dict(cell.run.changes), **_SHORTER))]
        for label, cell in cells.items()
    }
    return Table("Table I on miniImageNet, with a third of the tasks", ["1-shot"], rows, seeds=1)


def _by_difficulty(uniform: Cell, hsic: Cell) -> Table:
    published = {"Random": (67.46, 68.31), "Easy": (81.92, 84.70), "Hard": (58.59, 63.02)}
    rows = {
        label: [
            Cell(cell.run, Test(5, label.lower()), figure)
            for cell, figure in zip((uniform, hsic), figures, strict=True)
        ]
        for label, figures in published.items()
    }
    return Table(
        "Table VI: Meta-SGD on easy and hard test tasks, 5-shot", ("Uniform", "HSIC"), rows
    )


def _by_lambda(uniform: list[Cell], hsic: list[Cell]) -> Table:
    """The paper prints no number for its other values of lambda."""

    def at(share: str, cell: Cell) -> Cell:
        if share == _LAMBDA[cell.test.shots]:
            return cell
        return Cell(changed(cell.run.recipe, **_HSIC, phase_ends=share), cell.test)

    rows = {
        share: [*(at(share, cell) for cell in hsic), *uniform]
        for share in ("0", "1/4", "1/3", "1/2", "1")
    }
    columns = [f"{name} {shots}" for name in ("HSIC", "Uniform") for shots in _COLUMNS]
    return Table("Figure 6: the share of the easy phase", columns, rows, axis="lambda")


def _by_batch_size(maml: Cell) -> Table:
    """The paper names neither the shots nor the numbers. The tasks stay the same in all."""
    rows = {
        str(size): [
            Cell(changed(maml.run.recipe, tasks_per_batch=size, curriculum=name), maml.test)
            for name in ("uniform", "co_tham_hsic")
        ]
        for size in (2, 4, 6, 8, 10)
    }
    return Table("Figure 7: MAML, 1-shot", ("Uniform", "HSIC"), rows, axis="tasks per batch")


def _claims(tables: dict[str, Table]) -> Iterator[Claim]:
    # The last entry lists the shots at which the paper finds the first row better.
    comparisons = (
        ("I", "table1", "HSIC", "Uniform", _SHOTS),
        ("I", "table1", "Hausdorff", "Uniform", _SHOTS),
        ("I", "table1", "Pairwise", "Uniform", _SHOTS),
        ("I", "table1", "HSIC", "Se-THAM", _SHOTS),
        ("I", "table1", "Hausdorff", "Se-THAM", _SHOTS),
        ("I", "table1", "Pairwise", "Se-THAM", _SHOTS),
        ("I", "table1", "HSIC", "Pairwise", (5,)),
        ("I", "table1", "Hausdorff", "Pairwise", (5,)),
        ("II", "table2", "HSIC on sketches", "Uniform on sketches", _SHOTS),
        ("III", "table3", "HSIC", "Reversed", _SHOTS),
        ("III", "table3", "HSIC", "Probabilistic", _SHOTS),
        ("III", "table3", "Reversed", "Uniform", (5,)),
        ("III", "table3", "Probabilistic", "Uniform", (5,)),
        ("IV", "table4", "MAML with HSIC", "MAML", _SHOTS),
        ("IV", "table4", "Relation Net with HSIC", "Relation Net", _SHOTS),
        ("V", "table5", "MAML with HSIC", "MAML with hard tasks", _SHOTS),
        ("V", "table5", "MTL with HSIC", "MTL", _SHOTS),
        ("V", "table5", "MTL with HSIC", "MTL with hard tasks", (1,)),
    )
    for number, name, better, worse, claimed in comparisons:
        rows = tables[name].rows
        for pair in zip(rows.get(better, ()), rows.get(worse, ()), strict=True):
            if pair[0].test.shots in claimed:
                yield gain(
                    f"Table {number}: {better} over {worse}, {pair[0].test.shots}-shot", *pair
                )
    if "mini" in tables:
        uniform, hsic = tables["mini"].cells()
        yield gain("Table I: HSIC over Uniform, 1-shot, on miniImageNet", hsic, uniform)
    one_shot, five_shot = zip(*(tables["table2"].rows[n] for n in ("HSIC", "Uniform")), strict=True)
    yield larger_gain("Table II: HSIC's gain, 5-shot over 1-shot", five_shot, one_shot)
    pairs = {label: cells[::-1] for label, cells in tables["table6"].rows.items()}
    for label in ("Easy", "Hard"):
        yield gain(f"Table VI: HSIC over Uniform, {label.lower()} tasks", *pairs[label])
        text = f"Table VI: HSIC's gain, {label.lower()} over random tasks"
        yield larger_gain(text, pairs[label], pairs["Random"])
    # The paper chooses its lambda from this figure, so it should beat having only one phase.
    shares = tables["figure6"].rows
    for column, shots in enumerate(_SHOTS):
        for other in ("0", "1"):
            text = f"Figure 6: lambda {_LAMBDA[shots]} over {other}, {shots}-shot"
            yield gain(text, shares[_LAMBDA[shots]][column], shares[other][column])
    sizes = tables["figure7"].rows
    text = "Figure 7: HSIC's gain, 10 tasks per batch over 2"
    yield larger_gain(text, sizes["10"][::-1], sizes["2"][::-1])


if __name__ == "__main__":
    main(study)
