"""The six learners beside their published accuracies.

python experiments/baselines.py cifar_fs|omniglot|budget ... [--data_root=DIR]
"""

from fractions import Fraction

from study.claims import Study
from study.command import main
from study.runs import Run, Test, changed, recipe
from study.tables import Cell, Table

# Bertinetto et al. (2019), as listed by Lee et al. (2019), Table 2.
_CIFAR_FS = {
    "ProtoNet": ("protonet", 55.5, 72.0),
    "MAML": ("maml", 58.9, 71.5),
    "Relation Net": ("relation_net", 55.0, 69.3),
    "Meta-SGD": ("meta_sgd", None, None),
    "MTL": ("mtl", None, None),
}


def study(scale: str) -> Study:
    """There is one scale. `dtn.py table1` has the baselines on miniImageNet."""
    rows = {
        label: [
            Cell(Run(f"{learner}_cifar_fs_{shots}shot"), Test(shots), figure)
            for shots, figure in zip((1, 5), published, strict=True)
        ]
        for label, (learner, *published) in _CIFAR_FS.items()
    }
    rows["DTN"] = [Cell(Run("dtn_cifar_fs_5shot"), Test(shots)) for shots in (1, 5)]
    omniglot = {"MAML": [Cell(Run("maml_omniglot_1shot"), Test(1), 98.7)]}
    return Study(
        {
            "cifar_fs": Table("CIFAR-FS, Conv-4, 5-way", ("1-shot", "5-shot"), rows, seeds=1),
            "omniglot": Table("Omniglot, 5-way", ("1-shot",), omniglot, seeds=1),
            "budget": _by_budget(
                {
                    "MAML 1-shot": rows["MAML"][0],
                    "MAML 5-shot": rows["MAML"][1],
                    "Relation Net 1-shot": rows["Relation Net"][0],
                }
            ),
        }
    )


def _by_budget(columns: dict[str, Cell]) -> Table:
    """Whole runs of several lengths. One run's own curve flattens as its rate decays."""

    def at(share: str, cell: Cell) -> Cell:
        tasks = round((recipe(cell.run.recipe).tasks or 0) * Fraction(share))
        return cell._replace(run=changed(cell.run.recipe, tasks=tasks))

    rows = {share: [at(share, cell) for cell in columns.values()] for share in ("1/3", "1", "3")}
    title = "CIFAR-FS with fewer and more tasks"
    return Table(title, list(columns), rows, seeds=1, axis="times the recipe's tasks")


if __name__ == "__main__":
    main(study, scales=["cpu"])
