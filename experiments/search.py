"""Beyond the papers: a search on the validation classes of CIFAR-FS, and one test of its winner.

python experiments/search.py curricula|dtn ... [--data_root=DIR]
"""

from typing import Any

from study.claims import Study
from study.command import main
from study.runs import VALIDATION, Test, changed
from study.tables import Cell, Table

_SEPARATION = {"curriculum": "co_tham_separation"}
_REPLAY = {"curriculum": "replay_separation"}
# Half of the tasks give way to auxiliary batches that take about as long.
_AUXILIARY = {"tasks": 6000, "auxiliary_ratio": 2.0}

_META_SGD: dict[str, dict[str, Any]] = {
    "Uniform": {},
    "HSIC": {"curriculum": "co_tham_hsic"},
    "HSIC reversed": {"curriculum": "co_tham_hsic", "phases": "hard,easy"},
    "Separation": _SEPARATION,
    "Separation easy only": _SEPARATION | {"phases": "easy"},
    "Separation hard only": _SEPARATION | {"phases": "hard"},
    "Replay": _REPLAY,
    "Replay hard only and cubed": _REPLAY | {"phases": "3"},
    "Hard-task mining": {"curriculum": "hard_tasks"},
    "Two-stage": _AUXILIARY | {"schedule": "two_stage"},
    "OAT": _AUXILIARY | {"schedule": "oat"},
}
_DTN: dict[str, dict[str, Any]] = {
    "Uniform": {},
    "HSIC": {"curriculum": "co_tham_hsic"},
    "Separation": _SEPARATION,
}


def study(scale: str) -> Study:
    """There is one scale."""

    def table(title: str, recipe: str, shots: tuple[int, ...], rows: dict[str, Any]) -> Table:
        cells = {
            label: [Cell(changed(recipe, **changes), Test(count, VALIDATION)) for count in shots]
            for label, changes in rows.items()
        }
        columns = [f"{count}-shot" for count in shots]
        return Table(f"{title}, on validation classes", columns, cells, 1, against="Uniform")

    return Study(
        {
            "curricula": table("Meta-SGD", "meta_sgd_cifar_fs_5shot", (5,), _META_SGD),
            "dtn": table("DTN under Co-THAM", "dtn_cifar_fs_5shot", (1, 5), _DTN),
        }
    )


if __name__ == "__main__":
    main(study)
