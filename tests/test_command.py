import json
import os
import shutil
import subprocess
import sys

import jax
import pytest
from PIL import Image
from samples import KEY, write_folders

from metalearn_jax import data, experiment, training
from metalearn_jax.cli.main import run
from metalearn_jax.experiment import build, defaults
from metalearn_jax.training.rounds import meta_rounds

pytestmark = pytest.mark.usefixtures("unoptimised")

SMALL = [
    *("--ways=2", "--queries=3", "--tasks=8", "--val_episodes=4", "--eval_episodes=20"),
    *("--backbone=conv4_32", "--schedule=2M"),
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The flags and work directory of a finished run."""
    folder = tmp_path_factory.mktemp("finished")
    root = write_folders(folder / "shapes", nested=True)
    flags = [*SMALL, f"--data={root}", "--learner=meta_sgd", "--curriculum=co_tham_hsic"]
    (folder / "run.flags").write_text("\n".join(["# A comment", *flags]))
    assert run(["train", f"--flagfile={folder / 'run.flags'}", f"--workdir={folder / 'run'}"]) == 0
    return flags, folder / "run"


def read(path):
    return json.loads(path.read_text())


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert run(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_train_writes_its_result_protocol_and_picture(finished):
    _, workdir = finished
    result = read(workdir / "result.json")
    assert result["accuracy"] == pytest.approx(sum(result["episode_accuracies"]) / 20, abs=1e-5)
    assert result["accuracy"] > 0.7
    assert result["tasks_per_second"] > 0
    protocol = result["protocol"]
    assert (protocol["data"], protocol["image_size"], protocol["episodes"]) == ("shapes", 16, 20)
    assert (protocol["batch_norm"], protocol["test_inner_steps"]) == ("support", 1)
    assert protocol["versions"]["jax"] == jax.__version__
    assert [len(protocol["classes"][split]) for split in protocol["fingerprint"]] == [4, 4, 4]
    assert str(workdir.parent) not in json.dumps(result)
    assert Image.open(workdir / "learning_curve.png").width > 500


def test_evaluate_repeats_the_test_and_can_choose_its_difficulty(finished, capsys):
    _, workdir = finished
    result = read(workdir / "result.json")
    repeated, _ = experiment.evaluate_experiment(workdir)
    assert repeated.pop("episodes_per_second") > 0
    assert repeated == {name: result[name] for name in repeated}
    assert run(["evaluate", f"--workdir={workdir}", "--difficulty=hard", "--shots=2"]) == 0
    assert "2-way 2-shot" in capsys.readouterr().out
    (path,) = workdir.glob("evaluations/2shot_hard_*.json")
    assert read(path)["protocol"]["difficulty"] == "hard"
    assert read(workdir / "result.json") == result


def test_evaluate_on_other_data_leaves_out_classes_that_training_saw(finished, tmp_path, capsys):
    _, workdir = finished
    shutil.copytree(workdir.parent / "shapes/train", tmp_path / "test/renamed")
    assert "share names or images" in refusal(
        capsys, "evaluate", f"--workdir={workdir}", f"--data={tmp_path}"
    )
    shutil.copytree(workdir.parent / "shapes/test", tmp_path / "test", dirs_exist_ok=True)
    result, _ = experiment.evaluate_experiment(workdir, data=str(tmp_path))
    assert len(result["protocol"]["seen_classes_left_out"]) == 4
    assert all("test_" in name for name in result["protocol"]["classes"]["test"])


def test_a_workdir_that_holds_another_experiment_is_left_alone(finished, tmp_path, capsys):
    flags, workdir = finished
    before = {path: path.read_bytes() for path in workdir.glob("*.*")}
    line = refusal(capsys, "train", *flags, f"--workdir={workdir}", "--inner_rate=0.1")
    assert "another experiment (inner_rate=" in line
    other = write_folders(tmp_path / "other")
    assert "other images" in refusal(
        capsys, "train", *flags, f"--workdir={workdir}", f"--data={other}"
    )
    assert {path: path.read_bytes() for path in workdir.glob("*.*")} == before
    (tmp_path / "result.json").write_text("mine")
    assert "another result.json" in refusal(capsys, "train", *flags, f"--workdir={tmp_path}")
    assert "generates no features" in refusal(capsys, "tsne", f"--workdir={workdir}")


def test_a_run_that_diverged_at_once_frees_its_workdir(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_folders(tmp_path / "data")
    flags = ["train", *SMALL, "--data=~/data", "--workdir=~/run", "--learner=protonet"]
    assert run([*flags, "--optimizer=sgd", "--learning_rate=1e38", "--tasks=16"]) == 1
    assert "non-finite in epoch 1" in capsys.readouterr().err
    assert run(flags) == 0
    assert (tmp_path / "run/result.json").exists()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_flagfile_in_another_encoding_is_named(tmp_path, capsys, encoding):
    (tmp_path / "flags").write_text("--ways=2", encoding)
    assert "plain UTF-8" in refusal(capsys, "train", f"--flagfile={tmp_path / 'flags'}")


def test_stepped_decay_follows_the_epochs_of_the_whole_run():
    settings = experiment.Settings(
        learner="dtn",
        tasks=12,
        schedule="15A-1M-4A-1M-3A-2M-3A-2M",
        optimizer="sgd",
        learning_rate=1.0,
        rate_decay="steps",
        weight_decay=0.0,
    )
    settings = defaults.with_defaults(settings)
    optimizer, _ = build.build_optimizers(settings, build.build_plan(settings))
    state, rates = optimizer.init(1.0), []
    for _ in range(6):
        update, state = optimizer.update(jax.numpy.ones(()), state, 1.0)
        rates.append(-update)
    assert rates == pytest.approx([1, 0.4, 0.4, 0.16, 0.16, 0.064])


def spoil_image(root):
    (root / "test/test_1/3.png").write_text("<html>")


def empty_class(root):
    for path in (root / "test/test_2").iterdir():
        path.unlink()


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (shutil.rmtree, [], "There is no folder"),
        (lambda root: shutil.rmtree(root / "test"), [], "no test folder"),
        (spoil_image, [], "3.png' (not an image); replace"),
        (empty_class, [], "'test_2' of the test split has 0 images and a task needs 4"),
        (lambda root: (root / "val/val_0").rename(root / "val/TRAIN_1"), [], "both train and val"),
        (lambda root: (root / "test/new").symlink_to(root / "val/val_0"), [], "both val and test"),
        (None, ["--learner=mtl"], "none comes first"),
        (None, ["--auxiliary_ratio=2"], "auxiliary_ratio has no effect"),
        (None, ["--schedule=at", "--seed=-1"], "seed is -1"),
        (None, [f"--hierarchy={__file__}"], "lists none of the classes"),
        (None, ["--ways=5"], "has 4 classes and a task needs 5"),
        (None, ["--curriculum=se_tham"], "need a hierarchy"),
        (None, ["--curriculum=co_tham_hsic", "--tasks_per_batch=1"], "one task per batch"),
        (None, ["--curriculum=co_tham_hsic", "--queries=1"], "queries is 1"),
        (None, ["--curriculum=co_tham_hsic", "--phases=easy,tough"], "Cannot read phases"),
        (None, ["--learner=reptile"], "choose from maml"),
        (None, ["--learner=protonet", "--inner_steps=3"], "inner_steps has no effect"),
        (None, ["--schedule=5A"], "no meta epoch"),
        (None, ["--schedule=soon"], "Unknown schedule"),
        (None, ["--augmentation=blur"], "Unknown augmentation"),
        (None, ["--image_size=8"], "set image_size to 16"),
        (None, ["--learning_rate=nan"], "finite"),
        (None, ["--tasks=0"], "tasks is 0"),
        (None, ["--tasks=many"], "--tasks=many"),
        (None, ["--shot=1"], "Did you mean: shots"),
        (None, ["maml"], "Unexpected argument"),
    ],
)
def test_bad_input_stops_before_training_with_one_line(tmp_path, capsys, spoil, flags, message):
    root = write_folders(tmp_path / "data")
    if spoil:
        spoil(root)
    line = refusal(
        capsys, "train", *SMALL, f"--data={root}", f"--workdir={tmp_path / 'run'}", *flags
    )
    assert message in line
    assert not (tmp_path / "run").exists()


def test_the_command_exits_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "metalearn_jax", "evaluate", f"--workdir={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="The setting is glibc's.")
@pytest.mark.parametrize(
    ("script", "given", "used"),
    [("metalearn", None, "glibc.malloc.hugetlb=1"), ("metalearn", "", ""), ("host.py", None, None)],
)
def test_only_the_command_itself_restarts_with_huge_pages(tmp_path, script, given, used):
    environment = os.environ | {"GLIBC_TUNABLES": given}
    (tmp_path / script).write_text(
        "import os, sys; from metalearn_jax.__main__ import _use_huge_pages; _use_huge_pages(); "
        "print(os.environ.get('GLIBC_TUNABLES'), sys.argv[1:], 'jax' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, tmp_path / script, "a b"],
        env={name: value for name, value in environment.items() if value is not None},
        text=True,
    )
    assert printed == f"{used} ['a b'] False\n"


def test_help_lists_the_commands_and_their_flags(capsys):
    assert run([]) == run(["train", "--help"]) == 0
    assert {"evaluate", "--tasks_per_batch:"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    "flags",
    [
        "--learner=maml --curriculum=se_tham --batch_norm=transductive --first_order --adapt=head",
        "--learner=mtl --curriculum=hard_tasks --schedule=two_stage",
        "--learner=protonet --curriculum=replay_hsic --hard_share=0.25 --tasks_per_batch=1",
        "--learner=protonet --curriculum=probabilistic_et --phases=smooth --schedule=at",
        "--learner=relation_net --curriculum=co_tham_hausdorff --phases=hard,uniform,easy",
        "--learner=dtn --curriculum=co_tham_separation --schedule=oat --feature_width=16 "
        "--generated_features=3 --auxiliary_ratio=1",
    ],
)
def test_the_other_learners_train_from_the_command(tmp_path, flags):
    root, workdir = write_folders(tmp_path / "data", nested=True), tmp_path / "run"
    assert run(["train", *SMALL, f"--data={root}", f"--workdir={workdir}", *flags.split()]) == 0
    result = read(workdir / "result.json")
    assert sum(epoch["tasks"] for epoch in result["history"]) == 8
    assert (result["protocol"]["batch_norm"] == "transductive") == ("transductive" in flags)
    if "dtn" in flags:
        shutil.rmtree(root / "train")
        assert run(["tsne", f"--workdir={workdir}"]) == 0
        assert Image.open(workdir / "tsne_data_test_3way_1shot_seed0.png").width > 500


@pytest.mark.parametrize("learner_name", defaults.LEARNER_DEFAULTS)
def test_each_learners_defaults_fit_the_curricula(glyphs, learner_name):
    """Traces the step under a third of the curricula; `experiments/all_pairs.py` trains all."""
    first = list(defaults.LEARNER_DEFAULTS).index(learner_name) % 3
    for curriculum in list(defaults.CURRICULUM_DEFAULTS)[first::3]:
        settings = experiment.Settings(learner=learner_name, curriculum=curriculum)
        settings = defaults.with_defaults(settings)
        learner, plan = build.build_learner(settings), build.build_plan(settings)
        optimizer, _ = build.build_optimizers(settings, plan)
        rounds = meta_rounds(
            learner, optimizer, build.build_curriculum(settings), glyphs.train, plan
        )
        task = data.load_task(glyphs.train.images, data.Episodes(glyphs.train, plan.shape).draw(0))
        state = jax.eval_shape(learner.init, KEY, task.support)
        state = jax.eval_shape(lambda s, o=optimizer: training.start_training(s, o), state)
        after, _ = jax.eval_shape(
            rounds.step, state, glyphs.train.images, *rounds.draw(range(1), data.Moment())
        )
        assert jax.tree.map(lambda x: x.shape, after) == jax.tree.map(lambda x: x.shape, state)


@pytest.mark.parametrize(("shots", "switch"), [(1, 1 / 4), (5, 1 / 3)])
def test_lambda_follows_the_paper(shots, switch):
    settings = defaults.with_defaults(experiment.Settings(curriculum="se_tham", shots=shots))
    pace = build.build_curriculum(settings).pace
    assert (pace(switch - 1e-6), pace(switch)) == (-1, 1)
