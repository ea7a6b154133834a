import inspect
import re
from pathlib import Path

import pytest

import metalearn_jax
from metalearn_jax.cli.main import parse
from metalearn_jax.experiment import Settings, build, defaults

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        assert len(example.splitlines()) < 40
        exec(compile(example, str(page), "exec"), names)
    if page.name == "README.md":
        assert names["score"].accuracy > 0.5


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/**/*.flags")), ids=lambda p: p.stem)
def test_the_flagfiles_are_valid(path):
    flags = parse("train", [f"--flagfile={path}", "--workdir=run"])
    assert flags.pop("workdir") == "run"
    settings = defaults.with_defaults(Settings(**flags))
    assert build.build_plan(settings).tasks == flags["tasks"]


def test_the_table_of_defaults_is_current():
    rows = [
        line.strip("| ").split(" | ") for line in (ROOT / "docs/command.md").read_text().split("\n")
    ]
    learners = next(row[1:] for row in rows if row[0] == "Flag")
    table = [row for row in rows if re.fullmatch(r"`--\w+`", row[0])]
    assert [name.strip("`") for name in learners] == list(defaults.LEARNER_DEFAULTS)
    assert len(table) > 8
    for flag, *values in table:
        filled = (defaults.with_defaults(Settings(learner=name.strip("`"))) for name in learners)
        assert values == [
            str(getattr(each, flag.strip("`-"))).replace("None", "-") for each in filled
        ]


def test_every_public_name_has_a_docstring():
    packages = [getattr(metalearn_jax, name) for name in metalearn_jax.__all__]
    exports = [getattr(each, name) for each in packages for name in getattr(each, "__all__", [])]
    assert [each for each in exports if inspect.isfunction(each) and not each.__doc__] == []
