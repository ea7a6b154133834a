import csv
import io
import json
import re
import shutil

import jax
import numpy as np
import pytest
from samples import LEARNERS, Pixels, Tiny, random_state, random_task, write_folders
from scipy import stats

from metalearn_jax import data, evaluation, experiment, hardness, learners, text
from metalearn_jax.cli.main import run
from metalearn_jax.experiment import commands, comparison

pytestmark = pytest.mark.usefixtures("unoptimised")

NAME = "<b>R&D_1"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two configurations with two seeds each."""
    folder = tmp_path_factory.mktemp("runs")
    root = write_folders(folder / NAME, contrast=20)
    (root / "test/test_0").rename(root / "test/<script>")
    flags = [
        *(f"--data={root}", "--learner=protonet", "--backbone=dense", "--ways=3", "--queries=3"),
        *(
            "--tasks=8",
            "--learning_rate=0.1",
            "--schedule=1A-1M",
            "--val_episodes=4",
            "--eval_episodes=12",
            "--image_size=2",
        ),
    ]
    for name, curriculum in (("a", "uniform"), ("b", "co_tham_hsic")):
        for seed in (3, 4):
            extras = [f"--curriculum={curriculum}", f"--seed={seed}"]
            assert run(["train", *flags, *extras, f"--workdir={folder / name}{seed}"]) == 0
    return [str(folder / name) for name in ("a3", "a4", "b3", "b4")], flags


def half_width(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return (high - low) / 2


def test_compare_pairs_identical_episodes_and_tests_each_run_once(runs, capsys, monkeypatch):
    paths, _ = runs
    capsys.readouterr()
    assert run(["compare", *paths, "--format=csv"]) == 0
    rows = {
        row["configuration"]: row for row in csv.DictReader(io.StringIO(capsys.readouterr().out))
    }
    table = np.array(
        [experiment.evaluate_experiment(p, seed=3)[0]["episode_accuracies"] for p in paths]
    )
    gains, row = table[2:] - table[:2], rows["protonet co_tham_hsic"]
    found = [float(row[f"difference{end}"]) for end in ("", "_ci95_episodes", "_ci95_seeds")]
    assert gains.any()
    assert found == pytest.approx(
        [gains.mean(), half_width(gains.mean(0)), half_width(gains.mean(1))], abs=1e-5
    )
    assert (rows["protonet uniform"]["difference"], row["seeds"]) == ("", "2")

    monkeypatch.setattr(comparison, "evaluate_experiment", None)
    compared = experiment.compare(paths)
    assert r"\<b\>R\&D_1" in experiment.format_comparison(compared)
    assert r"R\&D\_1" in experiment.format_comparison(compared, "latex")


def test_unmatched_seeds_get_welchs_interval():
    rng = np.random.default_rng(0)
    one, other = rng.random((3, 20)), rng.random((4, 20))
    found = evaluation.paired_difference(dict(enumerate(one)), dict(enumerate(other)))
    low, high = stats.ttest_ind(one.mean(1), other.mean(1), equal_var=False).confidence_interval()
    assert found == pytest.approx(
        ((low + high) / 2, half_width(one.mean(0) - other.mean(0)), (high - low) / 2)
    )
    assert evaluation.paired_difference({0: one[0]}, {1: other[0]}).ci95_seeds is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda p: p.update(batch_norm="transductive"),
            "batch_norm is running against transductive",
        ),
        (
            lambda p: p.update(image_size=84, shots=5),
            "image_size is 2 against 84; shots is 1 against 5",
        ),
        (lambda p: p["fingerprint"].update(test="other"), "the test images differ"),
        (lambda p: p["classes"]["train"].append("more"), "train classes differ (4 against 5"),
        (lambda p: None, "one configuration and seed"),
    ],
)
def test_compare_refuses_other_protocols_and_says_how(runs, tmp_path, capsys, change, message):
    first = runs[0][0]
    other = shutil.copytree(first, tmp_path / "other")
    result = json.loads((other / "result.json").read_text())
    change(result["protocol"])
    (other / "result.json").write_text(json.dumps(result))
    assert run(["compare", first, str(other)]) == 1
    assert message in capsys.readouterr().err


def test_a_finished_run_is_not_redone(runs, monkeypatch):
    paths, flags = runs
    monkeypatch.setattr(commands, "train", None)
    assert run(["train", *flags, "--seed=3", f"--workdir={paths[0]}"]) == 0


def test_the_report_is_one_file_in_which_names_stay_text(runs, tmp_path, capsys):
    output = tmp_path / "page.html"
    assert run(["report", *runs[0], f"--output={output}"]) == 0
    page = output.read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    counts = [
        page.count(title) for title in ("The hardest episodes", "weights over time", "confused")
    ]
    assert counts == [2, 1, 2]
    output.write_text("mine")
    assert run(["report", runs[0][0], f"--output={output}"]) == 1
    assert output.read_text() == "mine"


def test_a_diagnosis_matches_an_independent_calculation(glyphs):
    episodes = data.Episodes(glyphs.test, data.TaskShape(3, 1, 4))
    learner, state = learners.protonet(Pixels()), learners.LearnerState({}, {}, {})
    found = evaluation.diagnose(learner, state, episodes, 30)
    pixels, batch = glyphs.test.images.reshape(-1, 768) / 63.75 - 2, episodes.batch(range(30))
    gaps = pixels[batch.query][:, :, :, None] - pixels[batch.support][:, None, None, :, 0]
    answers = np.square(gaps).sum(-1).argmin(-1)
    np.testing.assert_array_equal(found.answers, answers)
    scores = np.array([hardness.separation(pixels[rows]) for rows in batch.query])
    accuracies = (answers == np.arange(3)[:, None]).mean((1, 2))
    expected = stats.spearmanr(scores, 1 - accuracies).statistic
    assert found.rank_correlations()["separation"] == pytest.approx(expected)
    deciles = accuracies[scores.argsort()].reshape(10, 3).mean(1)
    assert found.accuracy_by_decile("separation") == pytest.approx(deciles)
    first, second, queries, share = found.confusions()[0]
    truth, given = (
        batch.classes[..., None],
        np.take_along_axis(batch.classes[..., None], answers, 1),
    )
    swaps = ((truth == first) & (given == second)) | ((truth == second) & (given == first))
    assert swaps.sum() == pytest.approx(share * queries)


@pytest.mark.parametrize("name", LEARNERS)
def test_adapt_and_predict_survive_export(name):
    learner = LEARNERS[name](Tiny(2))
    task = random_task(pairs=learner.reference_pairs)
    state = random_state(learner, task)
    if learner.remember:
        state = state._replace(memory={"references": np.ones((4, 2, 32), np.float32)})
    model = experiment.TrainedModel(learner, state, experiment.Settings(image_size=6), {})
    adapt, predict = (
        jax.export.deserialize(each.serialize()) for each in experiment.export_model(model, 3, 4)
    )
    pixels = np.random.default_rng(0).integers(256, size=(9, 6, 6, 3), dtype=np.uint8)
    labels = np.array([1, 0, 2, 0], np.int32)
    logits = predict.call(adapt.call(pixels[:4], labels), pixels[4:])
    expected = evaluation.labeller(learner, state, pixels[:4], labels)(pixels[4:])
    np.testing.assert_allclose(jax.nn.softmax(logits), expected, atol=1e-4)


def test_text_that_a_spreadsheet_would_run():
    found = map(text.spreadsheet_text, ["=A1", " -2", "a;@b", "a-b", "\t+1"])
    assert list(found) == ["'=A1", "' -2", "a;'@b", "a-b", "'\t'+1"]
