"""A training run: a recipe, what is changed in it, and a seed."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from metalearn_jax.cli.main import parse
from metalearn_jax.experiment import Settings, with_defaults

RECIPES = Path(__file__).parents[1] / "flags"
VALIDATION = "validation"
"""Random tasks of the validation classes."""


class Test(NamedTuple):
    """All models are scored on the same 5-way episodes with 15 queries, so that they pair up.

    Attributes:
        shots: support images per class.
        kind: "random", "easy" or "hard" tasks of the test classes, or `VALIDATION`.
    """

    shots: int
    kind: str = "random"

    def __str__(self) -> str:
        return f"{self.shots}shot_{self.kind}"


class Run(NamedTuple):
    recipe: str
    changes: tuple[tuple[str, Any], ...] = ()
    seed: int = 0

    @property
    def name(self) -> str:
        """A relative path."""
        parts = [f"{name}={value}" for name, value in self.changes if value is not None]
        label = re.sub(r"[/,]", "_", "+".join(parts)) or "plain"
        return f"{self.recipe}/{label}+seed={self.seed}"

    @property
    def settings(self) -> Settings:
        return dataclasses.replace(recipe(self.recipe), **dict(self.changes), seed=self.seed)

    @property
    def core_hours(self) -> float:
        """The recipe's stated cost, in proportion to the tasks and auxiliary batches."""
        text = _flagfile(self.recipe).read_text(encoding="utf-8")
        stated = re.search(r"^# Cost: ([\d.]+) core-hours", text, re.MULTILINE)
        assert stated is not None
        return float(stated[1]) * _work(self.settings) / _work(recipe(self.recipe))


def changed(name: str, **changes: Any) -> Run:
    """Leaves out what changes nothing, so that tables share their runs."""
    usual = vars(with_defaults(recipe(name)))
    return Run(name, tuple(sorted(item for item in changes.items() if item[1] != usual[item[0]])))


@functools.cache
def recipe(name: str) -> Settings:
    flags = parse("train", [f"--flagfile={_flagfile(name)}", "--workdir=unused"])
    del flags["workdir"]
    return Settings(**flags)


def _work(settings: Settings) -> float:
    """An auxiliary batch takes between a fifth and half of a task's time."""
    filled: Any = with_defaults(settings)
    return filled.tasks * (1 + (filled.auxiliary_ratio or 0) / 3)


def _flagfile(name: str) -> Path:
    return RECIPES / f"{name}.flags"
