"""Beyond the papers: a search on the validation classes of CIFAR-FS, and one test of its winner.

python experiments/search.py curricula|winner|dtn|recipes ... [--data_root=DIR]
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
# The generator takes a third of DTN's time and gains nothing on validation classes.
_BARE = {"generator": "none"}
_RECIPES: dict[str, dict[str, Any]] = {
    "DTN": {},
    "No projection": _BARE | {"feature_width": 256},
    "16 ways": _BARE | {"ways": 16, "tasks": 720, "tasks_per_batch": 1, "auxiliary_ratio": 25.0},
}
# The best row on validation classes.
WINNER = "OAT"


def study(scale: str) -> Study:
    """There is one scale."""
    meta_sgd, dtn = "meta_sgd_cifar_fs_5shot", "dtn_cifar_fs_5shot"
    finalists = {label: _META_SGD[label] for label in ("Uniform", WINNER)}
    one_shot, five_shot = Test(1, VALIDATION), Test(5, VALIDATION)
    return Study(
        {
            "curricula": _table("Meta-SGD, validation classes", meta_sgd, _META_SGD, [five_shot]),
            "winner": _table("Meta-SGD, test classes", meta_sgd, finalists, [Test(5)], seed=None),
            "dtn": _table("DTN, validation classes", dtn, _DTN, [one_shot, five_shot]),
            "recipes": _table(
                "Conv-4 recipes, validation classes", dtn, _RECIPES, [one_shot, five_shot]
            ),
        }
    )


def _table(
    title: str, recipe: str, rows: dict[str, Any], tests: list[Test], seed: int | None = 0
) -> Table:
    """Candidates have one seed each, so that the winner's further seeds do not change its row."""
    cells = {
        label: [Cell(changed(recipe, **changes), test, seed=seed) for test in tests]
        for label, changes in rows.items()
    }
    return Table(title, [f"{test.shots}-shot" for test in tests], cells, against=next(iter(rows)))


if __name__ == "__main__":
    main(study, scales=["cpu"])
