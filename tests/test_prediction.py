import csv
import io
import json
import shutil

import numpy as np
import pytest
from layouts import encoded, write, write_classes
from PIL import Image
from samples import LEARNERS, Tiny, random_state, random_task, write_folders

from metalearn_jax import InputError, data, evaluation, experiment, learners, networks
from metalearn_jax.cli.main import run

pytestmark = pytest.mark.usefixtures("unoptimised")

SMALL = ["--ways=3", "--queries=3", "--tasks=8", "--val_episodes=4", "--eval_episodes=10"]


def rows(capsys):
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


@pytest.mark.parametrize("name", LEARNERS)
def test_the_labeller_equals_adapt_and_predict(name):
    learner = LEARNERS[name](Tiny())
    task = random_task(ways=4, pairs=learner.reference_pairs)
    state = random_state(learner, task)
    if learner.remember:
        state = learner.remember(state, task.support.references[None])
    pixels = np.random.default_rng(0).integers(256, size=(305, 6, 6, 3), dtype=np.uint8)
    labels = np.array([2, 0, 0, 1, 0])  # Fewer classes than a fixed head has.
    adapted = learner.adapt(state, data.Examples(data.to_inputs(pixels[:5]), labels, 3))
    odds = np.exp(np.float64(learner.predict(adapted, data.to_inputs(pixels[5:])).logits))
    found = evaluation.labeller(learner, state, pixels[:5], labels)(pixels[5:])
    np.testing.assert_allclose(found, odds / odds.sum(1, keepdims=True), atol=1e-4)
    assert (learner.fixed_embedding is None) == (name in ("maml", "meta_sgd"))


def test_a_replaced_predict_is_shown_images_and_not_features():
    base, shapes = learners.protonet(Tiny()), set()

    def predict(adapted, images, key=None, training=False):
        shapes.add(images.shape[1:])
        return base.predict(adapted, images)

    pixels = np.zeros((2, 6, 6, 3), np.uint8)
    state = random_state(base, random_task())
    evaluation.labeller(base._replace(predict=predict), state, pixels, np.arange(2))(pixels)
    assert shapes == {(6, 6, 3)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    root = write_folders(folder / "data")
    flags = [f"--data={root}", "--schedule=1M", "--batch_norm=transductive", "--merge_validation"]
    assert run(["train", *SMALL, *flags, f"--workdir={folder / 'run'}"]) == 0
    return root, f"--workdir={folder / 'run'}"


def test_merged_validation_classes_are_trained_on(trained):
    result = json.loads((trained[0].parent / "run/result.json").read_text())
    assert list(map(len, result["protocol"]["classes"].values())) == [8, 0, 4]


def test_predict_labels_each_image_alone_and_keeps_text_as_text(
    trained, tmp_path, capsys, monkeypatch
):
    root, workdir = trained
    monkeypatch.chdir(tmp_path)
    names = ["=1+1", 'café, "noir"']
    for index, name in enumerate(names):
        shutil.copytree(root / f"test/test_{index}", f"@query/{index}")
        for shot in range(1 + 2 * index):
            write(
                tmp_path / f"support/{name}/{shot}.png",
                (root / f"test/test_{index}/{shot}.png").read_bytes(),
            )
    write(tmp_path / "@query/0/broken.png", "<html>")
    flags = ["predict", workdir, "--support=support"]
    capsys.readouterr()
    assert run([*flags, "--query=@query", "--sheet=answers.png"]) == 1
    header, *found = rows(capsys)
    assert header == ["path", "label", "probability"]
    assert found.pop(5) == ["'@query/0/broken.png", "", ""]
    assert [label for _, label, _ in found] == ["'=1+1"] * 5 + [names[1]] * 5
    assert Image.open("answers.png").height > 128
    assert run([*flags, "--query=@query/1/4.png"]) == 0
    assert rows(capsys)[1:] == found[-1:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--support=test"], "head has 3 classes and the task has 4"),
        (["--support=test/test_0"], "no class folder"),
        (["--support=test", "--query=nowhere"], "no folder or file nowhere"),
        (["--support=test", "--backbone=resnet18"], "either"),
        (["--support=test", "--sheet=val/val_0/0.png"], "is no contact sheet"),
        ([], "No support is given"),
    ],
)
def test_predict_refuses_bad_input(trained, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(trained[0])
    assert run(["predict", trained[1], "--query=val", *flags]) == 1
    assert message in capsys.readouterr().err


def test_features_train_under_a_dense_network_and_are_labelled(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(200) % 20
    features = rng.normal(size=(20, 9))[labels] + rng.normal(0, 0.1, (200, 9))
    np.savez(tmp_path / "all.npz", features=features, labels=labels)
    np.save(tmp_path / "new.npy", features[:20])
    flags = [f"--data={tmp_path / 'all.npz'}", "--learner=protonet", "--schedule=1M"]
    assert run(["train", *SMALL, *flags, f"--workdir={tmp_path / 'run'}"]) == 0
    result, _ = experiment.evaluate_experiment(tmp_path / "run")
    assert result["accuracy"] > 0.9
    assert experiment.load_model(tmp_path / "run").settings.backbone == "dense"
    answers = experiment.predict(
        tmp_path / "all.npz", tmp_path / "new.npy", workdir=tmp_path / "run"
    )
    assert [answer.label for answer in answers] == list(map(str, range(20)))


def test_inspect_goes_on_past_faults_and_lists_them(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = write_folders(tmp_path / "data", nested=True)
    write(root / "val/group0/val_0/3.png", "<html>")
    write(root / "test/group1/test_1/black.png", encoded(np.zeros((9, 20), np.uint8)))
    shutil.copy(root / "train/group0/train_2/1.png", root / "test/group0/test_0/copy.png")
    assert run(["inspect", "--data=data"]) == 0
    report = capsys.readouterr().out
    for line in (
        "val: 4 classes, 19 images; 4 to 5 a class",
        "4 ways, shots + queries up to 4 (limited by 'group0/val_0')",
        "superclasses: 2",
        "16x16 (60), 20x9 (1)",
        "unreadable images: 1",
        "black.png\nduplicates across splits: 1",
        "train_2/1.png (train) = ",
    ):
        assert line in report
    assert Image.open("contact_sheet.png").width > 1000
    assert run(["inspect", "--data=data"]) == 0


ORIGINAL_FEATURES = {
    "resnet18": [7.858, 7.257, 5.775, 12.435, 7.649, 5.123, 6.12, 5.55],
    "dinov2_small": [29.647, -9.463, 28.5, -1.366, -5.848, -46.496, -9.69, 18.749],
}


@pytest.mark.parametrize("name", ORIGINAL_FEATURES)
def test_pretrained_features_are_those_of_the_original(downloaded, name):
    """The expected values are from timm and transformers, on PyTorch."""
    rows, columns, channels = np.indices((224, 224, 3))
    pixels = (128 + 120 * np.sin(rows / 9 + channels) * np.cos(columns**1.3 / 40)).astype(np.uint8)
    features = downloaded(networks.load_pretrained, name).encode(pixels[None])
    sums = features.reshape(8, -1).sum(1)
    np.testing.assert_allclose(sums, ORIGINAL_FEATURES[name], atol=5e-3)


@pytest.mark.parametrize("learner", ["protonet", "dtn"])
def test_a_frozen_backbone_trains_and_records_that_it_has_seen_imagenet(
    tmp_path, downloaded, learner
):
    downloaded(networks.load_pretrained, "resnet18")
    root = write_classes(tmp_path / "data", [f"n0000000{index}" for index in range(6)])
    settings = experiment.Settings(
        data=str(root),
        learner=learner,
        backbone="resnet18",
        image_size=32,
        ways=2,
        queries=2,
        tasks=4,
        schedule="1M",
        val_episodes=2,
        eval_episodes=4,
    )
    result = experiment.run_experiment(settings, tmp_path / "run", progress=False)
    assert result["protocol"]["pretraining"]["has_seen_test_classes"] is True
    classifier = experiment.fit_classifier(root, tmp_path / "run")
    assert len(list(classifier.label(root))) == 18


def test_a_pretrained_backbone_needs_no_training(tmp_path, downloaded, capsys):
    downloaded(networks.load_pretrained, "dinov2_small")
    rows_and_columns = np.indices((40, 40))
    for name, axis in (("across", 0), ("down", 1)):
        for folder, period in (("support", 8), ("query", 10)):
            stripes = rows_and_columns[axis] % period < 4
            write(tmp_path / folder / name / "0.png", encoded(stripes))
    folders = [f"--{name}={tmp_path / name}" for name in ("support", "query")]
    assert run(["predict", "--backbone=dinov2_small", "--image_size=112", *folders]) == 0
    assert [label for _, label, _ in rows(capsys)[1:]] == ["across", "down"]
    write(tmp_path / "model.safetensors", "<html>")
    with pytest.raises(InputError, match="no safetensors file"):
        networks.load_pretrained("dinov2_small", tmp_path)
