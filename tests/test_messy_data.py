"""Data whose obvious reading would leak classes or mislabel images."""

import contextlib
import io

import numpy as np
import pytest
from layouts import SPLITS, encoded, images_of, write, write_classes
from PIL import Image

from metalearn_jax import InputError, data

NAMES = [f"class{number}" for number in range(9)]


def whole(source):
    (images,) = data.load_splits(source, ["all"])
    return dict(zip(images.classes, images.counts.tolist(), strict=True))


def test_the_same_numbers_in_two_splits_are_the_same_classes(tmp_path):
    for split in SPLITS:
        np.save(tmp_path / f"{split}_images.npy", np.concatenate([images_of(split)] * 2))
        np.save(tmp_path / f"{split}_labels.npy", np.arange(6) // 3)
    with pytest.raises(InputError, match="'0' is in both"):
        data.load_dataset(tmp_path)


@pytest.mark.parametrize(
    "folders", ["meta_train meta_val meta_test", "base val novel", "train dev test"]
)
def test_split_folders_may_have_other_usual_names(tmp_path, folders):
    for folder, names in zip(folders.split(), SPLITS.values(), strict=True):
        write_classes(tmp_path / folder, names)
    assert [set(images.classes) for images in data.load_dataset(tmp_path)] == [
        set(names) for names in SPLITS.values()
    ]


@pytest.mark.parametrize("name", ["labels.csv", "test_results.csv"])
def test_a_table_that_contradicts_the_folders_is_refused(tmp_path, name):
    write_classes(tmp_path, ["monday", "tuesday"])
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/*.png"))
    write(tmp_path / name, "".join(f"{file},{file.parent}\n" for file in files))
    assert whole(tmp_path) == {"monday": 3, "tuesday": 3}
    write(tmp_path / name, "".join(f"{file},{'ab'[n % 2]}\n" for n, file in enumerate(files)))
    with pytest.raises(InputError, match="different classes"):
        whole(tmp_path)
    assert whole(tmp_path / name) == {"a": 3, "b": 3}


def test_a_missing_file_is_not_replaced_by_its_namesake(tmp_path):
    for path in ("cats/1.png", "dogs/2.png"):
        write(tmp_path / path, encoded(images_of(path)[0]))
    write(tmp_path / "labels.csv", "dogs/1.png,dog\ndogs/2.png,dog\n")
    with pytest.raises(InputError, match="matches no image"):
        whole(tmp_path / "labels.csv")


def test_a_header_settles_which_column_names_the_files(tmp_path):
    for stem in ("0", "1", "2", "image"):
        write(tmp_path / f"{stem}.png", encoded(images_of(stem)[0]))
    write(tmp_path / "labels.csv", "image,label\n0,0\n1,0\n2,1\nimage,1\n")
    assert whole(tmp_path) == {"0": 2, "1": 2}


def test_class_tables_refuse_a_typo_and_need_no_validation_classes(tmp_path):
    write_classes(tmp_path / "data", NAMES)
    rows = "".join(f"{name},{'test' if name < 'class2' else 'train'}\n" for name in NAMES)
    write(tmp_path / "splits.csv", rows)
    dataset = data.load_dataset(tmp_path / "data", class_lists=tmp_path / "splits.csv")
    assert [len(images.classes) for images in dataset] == [4, 3, 2]
    write(tmp_path / "splits.csv", rows.replace("class1", "clas1"))
    with pytest.raises(InputError, match=r"Row 2 .* 'clas1'"):
        data.load_dataset(tmp_path / "data", class_lists=tmp_path / "splits.csv")


def test_arrays_need_no_validation_classes_and_refuse_a_missing_label():
    features, labels = np.arange(36.0).reshape(18, 2), np.array(NAMES * 2, object)
    dataset = data.from_arrays(features, labels, splits={"Train": NAMES[2:], "test": NAMES[:2]})
    assert [len(images.classes) for images in dataset] == [4, 3, 2]
    labels[3] = None
    with pytest.raises(InputError, match="label that is missing"):
        data.from_arrays(features, labels)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_exif_block_does_not_spoil_the_pixels(tmp_path):
    tags, file = Image.Exif(), io.BytesIO()
    tags.update({0x0112: 6, 0x010F: "Maker", 0x011A: 72.0})
    tags.get_ifd(0x8769)[0x9003] = "2020:01:01 00:00:00"
    Image.new("RGB", (8, 8), "white").save(file, "JPEG", exif=tags)
    start, rng = file.getvalue().index(b"Exif") + 6, np.random.default_rng(0)
    read = 0
    for _ in range(400):
        damaged = bytearray(file.getvalue())
        damaged[start + rng.integers(100)] = rng.integers(16)
        write(tmp_path / "photo.jpg", bytes(damaged))
        with contextlib.suppress(InputError):  # Pillow refuses a few such files outright.
            read += data.read_image(tmp_path / "photo.jpg", 8).min() == 255
    assert read > 300


def test_inspect_lists_a_dangling_link(tmp_path):
    write_classes(tmp_path, NAMES[:2])
    (tmp_path / "class0/gone.png").symlink_to(tmp_path / "nowhere")
    (message,) = data.inspect_data(tmp_path).unreadable
    assert "gone.png" in message
