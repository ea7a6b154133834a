import io
import pickle
import struct
import subprocess
import sys
import threading
import time
import unicodedata
import zlib

import h5py
import layouts
import numpy as np
import pytest
from layouts import SPLITS, encoded, images_of, write, write_classes
from PIL import Image

from metalearn_jax import InputError, data
from metalearn_jax.data import containers, sources
from metalearn_jax.data.unpickling import unpickle


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def assert_holds(images, names):
    """The same pixels in the same rows, so the same episodes."""
    np.testing.assert_array_equal(images.images, np.concatenate(list(map(images_of, names))))
    assert images.counts.tolist() == [3] * len(names)


def assert_is_the_sample(dataset):
    for images in dataset:
        assert_holds(images, SPLITS[images.name])


def episode_pixels(images):
    batch = data.Episodes(images, data.TaskShape(2, 1, 2), seed=1).batch(range(5))
    return images.images[np.concatenate([batch.support, batch.query], -1)]


@pytest.mark.parametrize("layout", layouts.WITH_SPLITS, ids=lambda layout: layout.__name__)
def test_every_layout_gives_the_episodes_of_class_folders(root, tmp_path, layout):
    layout(root)
    write(root / ".DS_Store", "junk")
    write(root / "._train.csv", "junk")
    layouts.class_folders(tmp_path / "plain")
    dataset = data.load_dataset(root)
    assert_is_the_sample(dataset)
    for images, plain in zip(dataset, data.load_dataset(tmp_path / "plain"), strict=True):
        np.testing.assert_array_equal(episode_pixels(images), episode_pixels(plain))
    assert dataset.test.from_imagenet == (layout is not layouts.sparse_cifar_pickles)


@pytest.mark.parametrize("layout", layouts.CIFAR_LAYOUTS, ids=lambda layout: layout.__name__)
def test_every_layout_of_cifar_gives_both_of_its_benchmarks(root, layout):
    layout(root)
    expected = {
        "cifar_fs": [["apple", "train"], ["beaver", "camel"], ["baby", "rose"]],
        "fc100": [["apple", "rose", "train"], ["camel"], ["baby", "beaver"]],
    }
    for name, splits in expected.items():
        for images, names in zip(data.load_dataset(name, data_dir=root), splits, strict=True):
            assert_holds(images, names)
            assert images.superclasses == tuple(map(layouts.CIFAR.get, names))
    source = (
        {"source": "tfds:cifar100", "data_dir": root}
        if "tfds" in layout.__name__
        else {"source": root}
    )
    (whole,) = data.load_splits(splits=["all"], **source)
    assert_holds(whole, layouts.CIFAR)
    if layout is not layouts.cifar_folders:
        assert whole.superclasses == tuple(layouts.CIFAR.values())
    assert "tensorflow" not in sys.modules


def test_tfds_in_its_default_format_is_read_without_tensorflow(root):
    layouts.cifar_tfds(root)
    from array_record.python.array_record_module import ArrayRecordReader

    for path in list(root.glob("cifar100/*/*array_record*")):
        records = ArrayRecordReader(str(path)).read_all()
        framed = b"".join(struct.pack("<QI", len(each), 0) + each + bytes(4) for each in records)
        path.rename(path.with_name(path.name.replace("array_record", "tfrecord"))).write_bytes(
            framed
        )
    (info,) = root.glob("cifar100/*/dataset_info.json")
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    assert_holds(data.load_splits("tfds:cifar100", ["all"], data_dir=root)[0], layouts.CIFAR)


def test_rens_tiered_pickles_give_their_superclasses(root):
    layouts.ren_tiered(root)
    assert data.load_dataset(root).train.superclasses == ("bird", "bird", "other")


def test_bgr_arrays_and_large_members_that_are_mapped(root, monkeypatch):
    monkeypatch.setattr(containers, "_MAPPED_MEMBER_SIZE", 0)
    layouts.metaoptnet_tiered(root, step=-1)
    assert_is_the_sample(data.load_dataset(root, bgr=True))


def test_dtns_pickles_have_no_validation_classes(root):
    merged = sorted(SPLITS["train"] + SPLITS["val"])
    for stem, names in (("train_val", merged), ("test", SPLITS["test"])):
        content = dict(zip(("data", "labels"), layouts.stacked(names), strict=True))
        write(root / f"miniImageNet_category_split_{stem}.pickle", pickle.dumps(content))
    train, val, test = data.load_dataset(root, merge_validation=True)
    assert_holds(train, merged)
    assert_holds(test, SPLITS["test"])
    assert val.classes == ()
    assert [len(images.classes) for images in data.load_dataset(root)] == [3, 2, 2]


def test_a_python_2_pickle_of_an_array():
    stream = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x02\x85cnumpy\ndtype\nU\x02u2K\x00K\x01\x87R(K\x03U\x01>NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x04\x00\xff\x01\x00tbs."
    )
    assert unpickle(io.BytesIO(stream))["data"].tolist() == [255, 256]


@pytest.mark.parametrize("name", ["train.pickle", "train.npz"])
def test_loading_data_runs_no_code(root, name):
    class Touch:
        def __reduce__(self):
            return (root / "ran").touch, ()

    with (root / name).open("wb") as file:
        if name.endswith("npz"):
            np.savez(file, images=np.array([Touch()]))
        else:
            pickle.dump({"data": Touch()}, file)
    with pytest.raises(InputError, match="asks to run"):
        data.load_splits(root / name, ["all"])
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        (layouts.ren_mini, "mini-imagenet-cache-train.pkl"),
        (layouts.metaoptnet_tiered, "val_images.npz"),
        (layouts.jax_meta, "test_images.npy"),
        (layouts.torchmeta, "test_data.hdf5"),
        (layouts.cifar_archive, "cifar-100-python.tar.gz"),
    ],
)
def test_a_truncated_file_and_a_web_page_are_named_as_such(root, layout, name):
    layout(root)
    write(root / name, (root / name).read_bytes()[:3000])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        data.load_dataset(root)
    write(root / name, "\n<!DOCTYPE html><title>Google Drive - Virus scan warning</title>")
    with pytest.raises(InputError, match=f"{name} is a web page"):
        data.load_dataset(root)


def test_an_unknown_layout_is_named_with_its_keys(root):
    write(root / "train.pkl", pickle.dumps({"pictures": [], "tags": []}))
    with pytest.raises(InputError, match="unknown layout, with the keys pictures, tags"):
        data.load_splits(root, ["train"])


CHARACTERS = {
    "train": ["images_background/Greek/character01", "images_evaluation/Gurmukhi/character41"],
    "val": ["images_background/Hebrew/character02"],
    "test": ["images_evaluation/Gurmukhi/character42"],
}


def drawings(name):
    return images_of(name, 105)[..., 0] > 100


def omniglot_folders(root, names):
    for name in names:
        for number, drawing in enumerate(drawings(name)):
            write(root / name / f"{number}.png", encoded(drawing))


def omniglot_torchmeta(root, names):
    with h5py.File(root / "data.hdf5", "w") as file:
        for name in names:
            file[name] = np.uint8(255) * ~drawings(name)


def omniglot_tfds(root, names):
    from tensorflow_datasets import features

    examples = [
        {
            "image": io.BytesIO(encoded(drawing)),
            "alphabet": name.split("/")[1],
            "alphabet_char_id": int(name[-2:]) - 1,
            "label": label,
        }
        for label, name in enumerate(names)
        for drawing in drawings(name)
    ]
    fields = {
        "image": features.Image(),
        "alphabet": features.ClassLabel(names=["Greek", "Gurmukhi", "Hebrew"]),
        "alphabet_char_id": np.int64,
        "label": features.ClassLabel(num_classes=4),
    }
    layouts.prepare_tfds(root, "omniglot", fields, {"train": examples, "small1": examples[:3]})


@pytest.mark.parametrize("layout", [omniglot_folders, omniglot_torchmeta, omniglot_tfds])
def test_omniglot_is_split_and_then_rotated(root, layout):
    layout(root, [name for names in CHARACTERS.values() for name in names])
    train, val, test = data.load_dataset("omniglot", data_dir=root)
    assert train.superclasses == ("Greek",) * 4 + ("Gurmukhi",) * 4
    assert (val.classes[1], test.classes[0]) == ("Hebrew/character02#rot90", "Gurmukhi/character42")
    np.testing.assert_array_equal(val.images[9:], np.rot90(val.images[:3], 3, (1, 2)))
    expected = [
        Image.fromarray(drawing).convert("RGB").resize((28, 28), Image.Resampling.LANCZOS).tobytes()
        for drawing in drawings(CHARACTERS["test"][0])
    ]
    assert sorted(map(bytes, test.images[:3])) == sorted(expected)
    assert len(data.load_dataset("omniglot", data_dir=root, rotations=False).train.classes) == 2


BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross", "004.Ani"]


def cub_folders(root):
    base = write_classes(root / "CUB_200_2011/images", BIRDS).parent
    files = list(enumerate((f"{name}/{n}.png" for name in BIRDS for n in range(3)), start=1))
    write(base / "images.txt", "".join(f"{key} {file}\n" for key, file in files))
    write(base / "bounding_boxes.txt", "".join(f"{key} 8.0 4.0 16.0 16.0\n" for key, _ in files))


def cub_tfds(root):
    from tensorflow_datasets import features

    examples = [
        {
            "image": io.BytesIO(encoded(image)),
            "image/filename": f"CUB_200_2011/images/{name}/{number}.png",
            "label": label,
            "bbox": features.BBox(4 / 32, 8 / 32, 20 / 32, 24 / 32),
        }
        for label, name in enumerate(BIRDS)
        for number, image in enumerate(images_of(name))
    ]
    fields = {
        "image": features.Image(),
        "image/filename": features.Text(),
        "label": features.ClassLabel(num_classes=200),
        "bbox": features.BBoxFeature(),
    }
    layouts.prepare_tfds(root, "caltech_birds2011", fields, {"train": examples})


@pytest.mark.parametrize("layout", [cub_folders, cub_tfds])
def test_cub_whole_and_cropped(root, layout):
    layout(root)
    train, val, test = data.load_dataset("cub", 32, data_dir=root)
    assert_holds(train, BIRDS[::2])
    assert (val.classes, test.classes) == ((BIRDS[1],), (BIRDS[3],))
    assert train.superclasses == ("albatross", "albatross")
    cropped = data.load_dataset("cub", 16, data_dir=root, crop=True).test
    np.testing.assert_array_equal(cropped.images, images_of(BIRDS[3])[:, 4:20, 8:24])


@pytest.mark.parametrize("name", ["tiered_imagenet", "tiered_imagenet_sketch"])
def test_tiered_classes_follow_from_wordnet(root, wordnet, name):
    # A finch, a retriever, a tench, and an ostrich, which is under none of the superclasses.
    write_classes(root / "sketch", ["n01532829", "n02099601", "n01440764", "n01518878"])
    dataset = data.load_dataset(name, data_dir=root)
    assert [(images.classes, images.superclasses) for images in dataset] == [
        (("n01532829",), ("n01524359",)),
        (("n02099601",), ("n02098550",)),
        (("n01440764",), ("n01473806",)),
    ]


def test_mini_imagenet_by_name_ignores_how_the_folders_are_divided(root):
    write_classes(root, [name for names in SPLITS.values() for name in names] + ["n01440764"])
    assert_is_the_sample(data.load_dataset("mini_imagenet", 32, data_dir=root))


def classes_of(dataset):
    return [images.classes for images in dataset]


def test_classes_without_splits_are_divided_by_seed_or_by_a_table(root, tmp_path):
    names = [f"group{index % 4}/class{index}" for index in range(16)]
    write_classes(root, names, size=4)
    write(root / "predictions.csv", "0.png,stray")
    first = classes_of(data.load_dataset(root))
    assert list(map(len, first)) == [6, 5, 5]
    assert sorted(name for split in first for name in split) == sorted(names)
    assert first == classes_of(data.load_dataset(root, split_seed=0))
    assert first != classes_of(data.load_dataset(root, split_seed=1))
    write(tmp_path / "mine.csv", "Split;Class\nTrain;CLASS3\nvalidation;class4\ntest;group1/class5")
    listed = classes_of(data.load_dataset(root, class_lists=tmp_path / "mine.csv"))
    assert listed == [("group3/class3",), ("group0/class4",), ("group1/class5",)]
    merged = classes_of(data.load_dataset(root, merge_validation=True))
    assert merged == [tuple(sorted(first[0] + first[1])), (), first[2]]


def test_splits_that_divide_images_are_refused_unless_they_are_pooled(root):
    for split in ("train", "test"):
        write_classes(root / split, "abcdef", size=4)
    with pytest.raises(InputError, match=r"in both .* set split_seed"):
        data.load_dataset(root)
    assert data.load_dataset(root, split_seed=0).test.counts.tolist() == [6, 6]


@pytest.mark.parametrize(
    "table",
    [
        'a.png,cat\n"b, é.png",cat\nc.png,big dog\n',
        "\ufeffMy pets\r\n\r\nLabel;File;Size\r\ncat;A.PNG;1\r\n;;\r\n CAT ;b, e\u0301.png;2\r\n"
        "big dog;c.png;3\r\ncat;a.png;1\r\n",
        "photo\tanimal\na\tcat\nb, é\tcat\nC:\\Users\\me\\images\\c.png\tbig dog\n",
    ],
)
def test_a_table_as_people_save_it(root, table):
    for name, image in zip(("a", "b, é", "c"), images_of("pets"), strict=True):
        write(root / f"images/{name}.png", encoded(image))
    write(root / "pets.csv", table)
    (images,) = data.load_splits(root, ["all"])
    assert (images.classes, images.counts.tolist()) == (("big dog", "cat"), [1, 2])
    np.testing.assert_array_equal(images.images, images_of("pets")[[2, 0, 1]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("0.png,cat\n9.png,cat", "Row 2 .* matches no image"),
        ("0.png,cat\n1.png,", "Row 2 .* no label"),
        ("0.png,cat\n0.png,dog", "Row 2 .* after 'cat'"),
        ("0.png,cat,black", "2 columns that could hold the label"),
        ("file,label\n0.png,cat, black", "Row 2 .* more values"),
        ("name,age\nTom,3", "names no image"),
    ],
)
def test_an_ambiguous_table_is_refused(root, table, message):
    write_classes(root, ["images"])
    write(root / "labels.csv", table)
    with pytest.raises(InputError, match=message):
        data.load_splits(root, ["all"])


def test_accents_give_one_data_set_however_they_are_stored(root):
    def fingerprint(form):
        write_classes(root / form, [unicodedata.normalize(form, "é, f/x"), "f/y", "z/z"], size=4)
        return data.load_splits(root / form, ["all"])[0].fingerprint

    assert fingerprint("NFC") == fingerprint("NFD")


def test_features_and_arrays(root):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(60, 7)), np.arange(60) % 12
    np.savez(root / "vectors.npz", features=features, labels=labels)
    stored, direct = data.load_dataset(root / "vectors.npz"), data.from_arrays(features, labels)
    assert [each.fingerprint for each in stored] == [each.fingerprint for each in direct]
    first = stored.test.images[: stored.test.counts[0], 0, 0]
    np.testing.assert_allclose(first, features[labels == int(stored.test.classes[0])], rtol=1e-6)

    names = [name for split in SPLITS.values() for name in split]
    images, numbers = layouts.stacked(names)
    assert_is_the_sample(data.from_arrays(images / 255, np.array(names)[numbers], splits=SPLITS))
    with pytest.raises(InputError, match="convert them to uint8"):
        data.from_arrays(images / 255 - 0.5, numbers)
    features[3, 2] = np.nan
    with pytest.raises(InputError, match=r"inputs:3.*NaN"):
        data.from_arrays(features, labels)


def test_a_cmyk_photo(root):
    Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK").save(root / "print.jpg", quality=100)
    np.testing.assert_allclose(data.read_image(root / "print.jpg", 1)[0, 0], (200, 40, 90), atol=2)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header(root, side):
    content = bytearray(encoded(images_of("a")[0]))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    write(root / "huge.png", content)
    with pytest.raises(InputError, match="more than 175,000,000 pixels"):
        data.read_image(root / "huge.png", 8)


def test_two_loads_at_once_decode_once(root, monkeypatch):
    layouts.class_folders(root)
    decode, calls, results = sources.decode, [], []

    def slowly(picture, **options):
        calls.append(time.sleep(0.01))
        return decode(picture, **options)

    monkeypatch.setattr(sources, "decode", slowly)
    threads = [
        threading.Thread(target=lambda: results.append(data.load_dataset(root))) for _ in "ab"
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (len(calls), len(results)) == (21, 2)
    assert_is_the_sample(results[1])


def test_the_cache_survives_a_kill_and_keeps_one_copy(root, tmp_path, monkeypatch):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))
    layouts.class_folders(root)
    data.load_dataset(root)
    (root / "val/n01855672/0.png").touch()
    program = (
        "import os, sys; from metalearn_jax.data import sources;"
        "sources.decode = lambda *_, **__: os._exit(9); sources.load_dataset(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", program, root]).returncode == 9
    assert_is_the_sample(data.load_dataset(root))
    assert sorted(path.suffix for path in tmp_path.glob("cache/*.[bp]*")) == [".bin"] * 3


def test_fingerprints_are_those_that_version_1_recorded(root):
    layouts.class_folders(root)
    assert data.load_dataset(root).val.fingerprint == "059f8ec1deb2b7ea"
