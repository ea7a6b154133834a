import json
import re
import shutil

import numpy as np
import pytest
from absl import app, flags
from absl.testing import flagsaver
from scipy import stats

import baselines
import dtn
import expert_training
import search
import write_results
from metalearn_jax import InputError, data, evaluation
from metalearn_jax.experiment import build, load_model, with_defaults
from study import claims, command, pictures, runs
from study.claims import Study
from study.records import COMMITTED, Records
from study.runs import Run
from study.tables import SCALES, Cell, Pooled, Table

BINARIES = (baselines, expert_training, dtn, search)
STUDIES = [each.study(scale) for each in BINARIES for scale in SCALES]
CELLS = [cell for study in STUDIES for table in study.tables.values() for cell in table.cells()]
ONE_SHOT = runs.Test(1)
DTN = Run("dtn_cifar_fs_5shot")


class Given:
    """Stands in for `Records`: each recipe has a mean accuracy for each seed."""

    def __init__(self, **means):
        self.means = means

    def accuracies(self, run, test):
        means = self.means.get(run.recipe, [])
        return means[run.seed] + np.tile([-5.0, 5.0], 50) if run.seed < len(means) else None

    def read(self, run):
        return {"training_seconds": 60 * (1 + run.seed)}


def cell(name, published=None, seed=None):
    return Cell(Run(name), ONE_SHOT, published, seed)


def test_every_run_can_be_built_and_has_a_name_of_its_own():
    every = {each.run for each in CELLS}
    assert len({run.name for run in every}) == len(every)
    assert len({with_defaults(run.settings) for run in every}) == len(every)
    assert {run.recipe for run in every} == {path.stem for path in runs.RECIPES.glob("*.flags")}
    for run in every:
        settings = with_defaults(run.settings)
        build.build_learner(settings), build.build_curriculum(settings)
        build.build_optimizers(settings, build.build_plan(settings))
        assert run.core_hours > 0


def test_under_any_sequence_dtn_epochs_have_the_papers_lengths():
    tables = dtn.study("paper").tables
    for each in [*tables["table3"].cells(), *tables["table5"].rows["Meta-training"]]:
        plan = build.build_plan(with_defaults(each.run.settings))
        lengths = [(stretch.kind, len(stretch.updates)) for stretch in plan.stretches()]
        assert len(lengths) == 30
        assert all(abs(count - {"A": 750, "M": 400}[kind]) <= 1 for kind, count in lengths)


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        ([62, 63.1, 60.9], claims.REPRODUCED),
        ([60.5, 61.6, 59.4], claims.SMALLER),
        ([60.1, 60.9, 59.1], claims.NOT_REPRODUCED),
        ([57, 58, 56], claims.NOT_REPRODUCED),
        ([63, 60, 60], claims.UNDECIDED),
        ([62, 63], claims.UNDECIDED),
        ([], claims.NOT_RUN),
    ],
)
def test_a_gain_is_judged_on_paired_seeds(ours, verdict):
    baseline = [60, 61, 59, 99]  # Its last seed has no partner.
    claim = claims.gain("", cell("a", 52), cell("b", 50))
    found = claim.judge(Given(a=ours, b=baseline))
    assert (claim.published, found.verdict) == (2, verdict)
    if len(ours) == 3 and np.ptp(np.subtract(ours, baseline[:3])):
        low, high = stats.ttest_rel(ours, baseline[:3]).confidence_interval()
        assert found.gain.mean == pytest.approx((low + high) / 2)
        assert claims.half_width(found.gain) == pytest.approx((high - low) / 2)


def test_a_gain_can_be_set_against_another_or_against_none():
    given = Given(a=[65] * 3, b=[60] * 3, c=[41] * 3, d=[40] * 3, e=[40.1, 39.9, 40])
    claim = claims.larger_gain("", [cell("a", 9), cell("b", 5)], [cell("c", 2), cell("d", 1)])
    found = claim.judge(given)
    assert (claim.published, found.gain.mean, found.verdict) == (3, 4, claims.REPRODUCED)
    verdicts = [claims.no_gain("", cell(name), cell("d")).judge(given).verdict for name in "ce"]
    assert verdicts == [claims.NOT_REPRODUCED, claims.REPRODUCED]


def test_pooled_runs_pair_by_their_seeds():
    each_its_own = Pooled((cell("a", 1, 0), cell("b", 2, 1), cell("c", 6, 2)))
    claim = claims.gain("", each_its_own, cell("d", 1))
    found = claim.judge(Given(a=[52, 0, 0], b=[0, 62, 0], c=[0, 0, 72], d=[50, 60, 70]))
    assert (claim.published, found.ours) == (2, "+2.0 ± 0.0 (± 0.0), 3 seeds")


def test_oats_gains_are_judged_against_the_mean_of_the_papers_seeds():
    published = {claim.text: claim.published for claim in dtn.study("cpu").claims}
    assert published["Table 5: OAT over Two-stage, 1-shot"] == pytest.approx(62.814 - 61.95)
    assert published["Table 4: Two-stage over Gaussian, 1-shot"] == pytest.approx(1.81)


def test_a_table_of_our_own_pairs_each_row_with_its_base():
    table = Table("", ["A"], {name: [cell(name)] for name in "abc"}, against="a")
    assert table.markdown(Given(a=[60, 62, 64], b=[63, 65])).splitlines()[-3:] == [
        "| a | 62.0 ± 5.0 (± 1.0), 3 seeds | - | 2.0 |",
        "| b | 64.0 ± 12.7 (± 1.0), 2 seeds | +3.0 ± 0.0 (± 0.0), 2 seeds | 1.5 |",
        "| c | not run | - | - |",
    ]


def test_an_accuracy_is_judged_on_the_papers_data_alone():
    def verdict(mean, is_same_data=True):
        return claims.level("", cell("a", 70), is_same_data).judge(Given(a=[mean])).verdict

    assert list(map(verdict, (70, 68.5, 67))) == ["reproduced", claims.UNDECIDED, "not reproduced"]
    assert verdict(70, is_same_data=False) == claims.NOT_RUN


def test_scatter_is_judged_by_the_f_test():
    offsets = np.arange(5.0)
    wide, narrow = (
        Pooled(tuple(cell(name, step * seed, seed) for seed in range(5)))
        for name, step in (("a", 4), ("b", 1))
    )
    claim = claims.scatter("", wide, narrow)
    found = [claim.judge(Given(a=ratio * offsets, b=offsets)) for ratio in (4, 2, 1)]
    assert claim.published == pytest.approx(4)
    assert [each.verdict for each in found] == ["reproduced", claims.UNDECIDED, "not reproduced"]
    assert found[2].ours == "1.0 (0.3 to 3.1)"  # F(4, 4) has the 97.5% point 9.6.


def test_a_table_is_run_once_and_again_when_its_recipe_changes(tmp_path, monkeypatch, capsys):
    recipe = "# Cost: 2 core-hours\n--learner=protonet\n--image_size=16\n--queries=2\n--tasks=50\n"
    (tmp_path / "tiny.flags").write_text(recipe)
    monkeypatch.setattr(runs, "RECIPES", tmp_path)
    monkeypatch.setattr(runs, "recipe", runs.recipe.__wrapped__)
    held = Cell(runs.changed("tiny", tasks=100), ONE_SHOT)
    table = Table("Title", ["1-shot"], {"a": [cell("tiny", 12.3)], "b": [held]}, axis="letter")
    validated = Cell(Run("tiny"), runs.Test(1, runs.VALIDATION))
    tables = {"one": table, "other": Table("", ["1-shot"], {"a": [validated]})}
    root = tmp_path / "trial"
    records = Records(root / "results", trial=True)

    def printed(*arguments):
        with flagsaver.flagsaver():
            flags.FLAGS(["study", f"--workdir={tmp_path}", "--trial", *arguments])
            assert command.run(lambda _: Study(tables), ["one"]) == 0
        return capsys.readouterr().out

    assert printed("--dry_run").startswith("2 of 2 runs are left, of about 6.0 CPU core-hours")
    with records.lock(held.run):
        output = printed()
    assert re.search(
        r"\| a \| 12.3 \| [\d.]+ \(± [\d.]+\), 1 seed \|\n\| b \| - \| not run", output
    )
    assert len(list(root.glob("*_one_cpu.*"))) == 2
    (stored,) = root.glob("tiny/*/evaluations/*.json")
    expected = json.loads(stored.read_text())["episode_accuracies"]
    np.testing.assert_allclose(records.accuracies(Run("tiny"), ONE_SHOT) / 100, expected, atol=1e-5)
    model, val = load_model(stored.parents[1]), data.load_dataset("glyphs", image_size=16).val
    score = evaluation.evaluate(model.learner, model.state, val, data.TaskShape(), 2)
    assert validated.accuracies(records)[0] == pytest.approx(100 * score.accuracies)
    assert printed("--rows=a").startswith("0 of 1")
    (tmp_path / "tiny.flags").write_text(f"{recipe}--learning_rate=0.1\n")
    assert printed("--rows=a", "--dry_run").startswith("1 of 1")
    (record,) = records.folder.glob("*/*.json")
    (record.parent / "a note.json").write_text("[]")
    record.write_text(record.read_text().replace('"train": "', '"train": "other'))
    with pytest.raises(InputError, match="from other images"):
        records.train(held.run, root, None)
    with pytest.raises(app.UsageError, match="takes a, b"):
        printed("--rows=c")


@pytest.fixture
def run_dtn(tmp_path):
    """Runs the binary on a copy of its results."""
    shutil.copytree(COMMITTED / DTN.recipe, tmp_path / "results" / DTN.recipe)

    def run(*arguments):
        with flagsaver.flagsaver():
            folders = [f"--workdir={tmp_path}", f"--results={tmp_path / 'results'}"]
            return command.run(dtn.study, flags.FLAGS(["dtn", *folders, *arguments])[1:])

    return run


def test_a_picture_leaves_the_record_of_its_run_alone(run_dtn, tmp_path, monkeypatch):
    trained, path = [], tmp_path / "results" / f"{DTN.name}.json"
    monkeypatch.setattr(command.devices, "use_every_core", lambda _: None)
    monkeypatch.setattr(Records, "train", lambda _, run, *rest: trained.append(run))
    assert run_dtn("figure3") == 0
    assert trained == [DTN]
    assert path.read_bytes() == (COMMITTED / f"{DTN.name}.json").read_bytes()


@pytest.mark.parametrize(
    "damage",
    [{"settings": None}, {"correct": {"1shot_random": "1 2"}}, {"correct": {"1shot_random": 5}}],
)
def test_a_damaged_result_is_named(run_dtn, tmp_path, damage):
    path = tmp_path / "results" / f"{DTN.name}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(InputError, match=r"plain\+seed=0.json is damaged"):
        run_dtn("table5", "--dry_run")


def test_what_cannot_run_is_refused_before_any_training(run_dtn, tmp_path):
    with pytest.raises(InputError, match="cifar_fs; correct --data_root"):
        run_dtn("figure3", f"--data_root={tmp_path}")
    with pytest.raises(InputError, match="no mini_imagenet; set --data_root"):
        run_dtn("table1", "--scale=paper")
    with pytest.raises(app.UsageError, match="--shots=3"):
        run_dtn("table1", "--shots=3")


def test_the_committed_results_are_those_of_todays_recipes():
    records = Records()
    known = {
        f"{each.run._replace(seed=seed).name}.json"
        for each in set(CELLS)
        for seed in each.accuracies(records)
    }
    assert known == {path.relative_to(COMMITTED).as_posix() for path in COMMITTED.rglob("*.json")}


def test_each_measured_recipe_expects_what_was_measured():
    for each in CELLS:
        found = each.accuracies(Records())
        if found and each.seed is None and not each.run.changes:
            header = (runs.RECIPES / f"{each.run.recipe}.flags").read_text()
            expected = float(re.search(r"Expected accuracy: ([\d.]+)%", header)[1])
            if each.test == runs.Test(each.run.settings.shots):
                assert np.mean(list(found.values())) == pytest.approx(expected, abs=0.5)


def test_the_winner_of_the_search_is_the_best_on_validation():
    rows = search.study("cpu").tables["curricula"].rows
    assert max(rows, key=lambda row: rows[row][0].accuracies(Records())[0].mean()) == search.WINNER


def test_the_results_page_is_current(tmp_path):
    page = write_results.PAGE.read_text(encoding="utf-8")
    assert write_results.rewritten(page, Records()) == page
    assert page.count("<!-- end -->") == 4
    pictures.plot_gains(
        {"": expert_training.study("cpu").claims}, Records(), tmp_path / "gains.png"
    )
    assert (tmp_path / "gains.png").stat().st_size > 10_000
