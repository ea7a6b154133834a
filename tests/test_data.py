import os
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from samples import KEY, image_set, write_folders
from scipy.stats import chisquare

from metalearn_jax import InputError, data
from metalearn_jax.data import sources
from metalearn_jax.data.tasks import load_images

SHAPE = data.TaskShape(ways=3, shots=2, queries=3)


@pytest.fixture
def root(tmp_path):
    return write_folders(tmp_path / "data")


def fingerprints(root):
    return [images.fingerprint for images in data.load_dataset(root)]


def test_folders_become_memory_mapped_bytes(root):
    train = data.load_dataset(root).train
    assert isinstance(train.images, np.memmap)
    assert train.classes == tuple(f"train_{index}" for index in range(4))
    expected = np.asarray(Image.open(root / "train/train_2/3.png"))
    np.testing.assert_array_equal(train.images[train.starts[2] + 3], expected)


def test_images_are_decoded_once_and_again_after_a_change(root, monkeypatch):
    before = fingerprints(root)
    with monkeypatch.context() as patch:
        patch.setattr(sources, "decode", None)
        assert fingerprints(root) == before
    Image.new("RGB", (16, 16)).save(root / "val/val_0/0.png")
    assert [a == b for a, b in zip(before, fingerprints(root), strict=True)] == [True, False, True]


def test_untidy_folders_give_the_clean_result(root, tmp_path, monkeypatch):
    untidy = shutil.copytree(root, tmp_path / "untidy")
    for name in (".DS_Store", "Thumbs.db", "._0.png", "notes.txt", ".ipynb_checkpoints/0.png"):
        for folder in ("train", "train/train_1"):
            (untidy / folder / name).parent.mkdir(exist_ok=True)
            (untidy / folder / name).write_bytes(b"junk")
    (untidy / "train/__MACOSX").mkdir()
    (untidy / "test/test_0/4.png").rename(untidy / "test/test_0/4.PNG")
    (untidy / "val").rename(untidy / "Validation")
    expected = fingerprints(root)

    class Reversed(list):
        __enter__, __exit__ = lambda self: self, lambda *_: None

    scandir = os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: Reversed(list(scandir(path))[::-1]))
        found = fingerprints(untidy)
    assert found == expected


def test_nested_folders_give_the_hierarchy(tmp_path):
    train = data.load_dataset(write_folders(tmp_path, nested=True)).train
    assert train.classes[0] == "group0/train_0"
    assert train.superclasses == ("group0", "group0", "group1", "group1")


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("L", (9, 5), 70), (70, 70, 70)),
        (Image.new("1", (4, 4), 1), (255, 255, 255)),
        (Image.new("I;16", (4, 4), 0x8000), (128, 128, 128)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        (Image.new("RGB", (4, 4), (0, 51, 102)).convert("P"), (0, 51, 102)),
    ],
)
def test_every_kind_of_image_becomes_square_rgb(tmp_path, image, expected):
    image.save(tmp_path / "image.png")
    found = data.read_image(tmp_path / "image.png", 4)
    np.testing.assert_array_equal(found, np.full((4, 4, 3), expected))


def test_a_16_bit_pgm_keeps_its_range(tmp_path):
    (tmp_path / "scan.pgm").write_bytes(b"P5 1 1 65535 \x80\x00")
    assert data.read_image(tmp_path / "scan.pgm", 1).tolist() == [[[128, 128, 128]]]


def test_photos_are_turned_upright(tmp_path):
    upright, exif = np.arange(48, dtype=np.uint8).reshape(4, 4, 3), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_array_equal(data.read_image(tmp_path / "photo.png", 4), upright)


@pytest.mark.parametrize(
    ("mode", "size", "expected"), [("RGB", 32, 32), ("L", 300, 84), ("1", 105, 28)]
)
def test_the_default_image_size(tmp_path, mode, size, expected):
    (tmp_path / "test/a").mkdir(parents=True)
    Image.new(mode, (size, size)).save(tmp_path / "test/a/0.png")
    assert data.load_splits(tmp_path, ["test"])[0].images.shape == (1, expected, expected, 3)


@pytest.mark.parametrize("cut", [True, False])
def test_a_broken_image_is_named_and_nothing_is_cached(root, tmp_path, monkeypatch, cut):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))
    path = root / "train/train_3/2.png"
    path.write_bytes(path.read_bytes()[:300] if cut else b"<html>Quota exceeded</html>")
    with pytest.raises(InputError, match=r"train_3/2\.png.*(truncated|not an image)"):
        data.load_dataset(root)
    assert not [*(tmp_path / "cache").glob("*.bin"), *(tmp_path / "cache").glob("*.partial")]


def test_a_folder_that_could_be_a_class_or_a_superclass_is_refused(root):
    shutil.copytree(root / "val/val_0", root / "train/train_0/inner")
    with pytest.raises(InputError, match="both images and folders"):
        data.load_dataset(root)


@pytest.mark.parametrize(
    "table",
    [
        "train_0,cat\ntrain_1,cat\ntrain_2,big dog\n",
        "\ufeffMy classes\r\n\r\nClass;Superclass\r\nTRAIN_0;Cat\r\n;\r\ntrain_1; cat \r\n"
        "train_2;big dog;",
        'id\tsuper_class\tclass\n1\tcat\ttrain_0\n2\tcat\ttrain_1\n3\t"big dog"\ttrain_2\n'
        "4\t\ttrain_3",
    ],
)
def test_a_hierarchy_table_as_people_save_it(root, table):
    (root / "Superclasses.csv").write_bytes(table.encode())
    assert data.load_dataset(root).train.superclasses == ("cat", "cat", "big dog", None)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"train_0,cat\ntrain_0,dog", "Row 2 .* already in 'cat'"),
        (b"train_0,cat,animal", "Row 1 .* 3 values"),
        ("train_0,cat".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_hierarchy_table_is_refused(root, table, message):
    (root / "table.csv").write_bytes(table)
    with pytest.raises(InputError, match=message):
        data.load_dataset(root, hierarchy=root / "table.csv")


def test_seed_and_index_fix_an_episode():
    images = image_set([20] * 10)
    alone = data.Episodes(images, SHAPE, seed=3).draw(6)
    in_batch = data.Episodes(images, SHAPE, seed=3).batch(range(4, 8))
    assert jax.tree.all(jax.tree.map(lambda a, b: np.array_equal(a, b[2]), alone, in_batch))
    assert len({rows.tobytes() for rows in in_batch.query}) == 4
    assert not np.array_equal(alone.query, data.Episodes(images, SHAPE, seed=4).draw(6).query)


def test_sampling_is_uniform_disjoint_and_blind_to_labels():
    images = image_set([5, 9, 7, 6])
    # Even a sampler that sorts its classes cannot tie them to labels.
    episodes = data.Episodes(
        images, SHAPE, sampler=lambda *_: lambda *_: [0, 1, 3], reference_pairs=4
    )
    batch = episodes.batch(range(1500))
    class_of = np.arange(4).repeat(images.counts)
    rows = np.concatenate([batch.support, batch.query], -1)
    assert (class_of[rows] == batch.classes[..., None]).all()
    assert (np.diff(np.sort(rows)) > 0).all()
    assert chisquare(np.bincount(batch.classes.argmin(1))).pvalue > 1e-3
    for part in (batch.support, batch.query, batch.references[..., 1]):
        assert chisquare(np.bincount(part.ravel())[5:14]).pvalue > 1e-3
    first, second = np.moveaxis(batch.references, -1, 0)
    assert (first != second).all()
    assert (class_of[first] == class_of[second]).all()


@pytest.mark.parametrize("drawn", [[0, 0, 1], [0, 1], [0, 1, 9], [0, 1, -1]])
def test_a_faulty_sampler_is_caught(drawn):
    with pytest.raises(InputError, match="3 distinct class numbers below 4"):
        data.Episodes(image_set([5] * 4), SHAPE, sampler=lambda *_: lambda *_: drawn).draw(0)


def test_a_task_pairs_each_image_with_its_label():
    images = image_set([6] * 4)
    episode = data.Episodes(images, SHAPE, reference_pairs=2).draw(0)
    task = jax.jit(data.load_task)(images.images, episode)
    inputs = (images.images / 255 - 0.5) * 4
    for examples, rows in ((task.support, episode.support), (task.query, episode.query)):
        for label in range(3):
            found = examples.images[examples.labels == label]
            np.testing.assert_allclose(found, inputs[rows[label]], atol=1e-6)
    np.testing.assert_allclose(task.support.references, inputs[episode.references], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "kinds"), [("none", 1), ("flip", 2), ("shift", 9), ("shift_flip", 18)]
)
def test_augmentation_makes_every_shift_and_mirror_image_and_nothing_else(name, kinds):
    pixels = image_set([1], size=8).images
    padded = np.pad(pixels[0], [(1, 1), (1, 1), (0, 0)], "edge")
    allowed = {
        padded[top : top + 8, left : left + 8][:, ::step].tobytes()
        for top in ((0, 1, 2) if "shift" in name else (1,))
        for left in ((0, 1, 2) if "shift" in name else (1,))
        for step in ((1, -1) if "flip" in name else (1,))
    }
    inputs = jax.jit(load_images, static_argnums=2)(pixels, np.zeros(400, int), name, KEY)
    made = np.rint((np.asarray(inputs) + 2) * 63.75).astype(np.uint8)
    assert {image.tobytes() for image in made} == allowed
    assert len(allowed) == kinds


def test_glyphs_have_every_script_in_every_split_and_one_of_each_look_alike(glyphs):
    letters = [chr(int(name[-4:], 16)) for images in glyphs for name in images.classes]
    assert len(letters) == len(set(letters)) > 150
    assert {len(set(images.superclasses)) for images in glyphs} == {10}
    look_alikes = [
        "A\u0391\u0410",
        "Oo\u039f\u043e\u0585",
        "Cc\u0421",
        "P\u03a1\u0420",
        "Il\u0399",
        "Xx\u03a7\u0445",
    ]
    for group in look_alikes:
        assert len(set(group) & set(letters)) == 1, group
