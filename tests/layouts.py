"""Writers of one small data set in each published layout. Each returns what `--data` names."""

import collections
import io
import json
import pickle
import tarfile

import h5py
import numpy as np
from PIL import Image

SPLITS = {
    "train": ["n01532829", "n01558993", "n01704323"],
    "val": ["n01855672", "n02091244"],
    "test": ["n01930112", "n01981276"],
}
CLASSES = [name for names in SPLITS.values() for name in names]
IMAGES_PER_CLASS = 3


def images_of(name, size=32):
    return np.random.default_rng(list(name.encode())).integers(
        256, size=(IMAGES_PER_CLASS, size, size, 3), dtype=np.uint8
    )


def encoded(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_classes(root, names, size=32):
    for name in names:
        for number, pixels in enumerate(images_of(name.rpartition("/")[2], size)):
            write(root / name / f"{number}.png", encoded(pixels))
    return root


def stacked(names):
    """The classes interleaved, and the number of each row's class."""
    images = np.stack([images_of(name) for name in names], 1)
    return images.reshape(-1, 32, 32, 3), np.tile(np.arange(len(names)), IMAGES_PER_CLASS)


def class_folders(root):
    for split, names in SPLITS.items():
        write_classes(root / split, names)


def wrapped_class_folders(root):
    class_folders(root / "mini-imagenet")


def folders_with_lists(root):
    for split, names in SPLITS.items():
        write_classes(root / "data", names)
        write(root / f"splits/bertinetto/{split}.txt", "\n".join(names[::-1]))


def ravi_rows(names):
    return [(f"{name}{n + 1:08d}.jpg", name, n) for name in names for n in range(IMAGES_PER_CLASS)]


def ravi_tables(root):
    for split, names in SPLITS.items():
        rows = [f"{file},{name}" for file, name, _ in ravi_rows(names)]
        write(root / f"{split}.csv", "\n".join(["filename,label", *rows[::-1]]))


def ravi(root):
    ravi_tables(root)
    for file, name, number in ravi_rows(CLASSES):
        write(root / "images" / file, encoded(images_of(name)[number]))


def imagenet(root):
    """Its files sort differently as numbers and as text, and one more is in no table."""
    for name in CLASSES:
        for number, pixels in zip(
            (7, 21, 103, 900), [*images_of(name), images_of("x")[0]], strict=True
        ):
            write(root / name / f"{name}_{number}.JPEG", encoded(pixels))


def ravi_on_imagenet(root):
    ravi_tables(root)
    imagenet(root)


def easyfsl_tables(root):
    for split, names in SPLITS.items():
        write_classes(root / "images", names)
        rows = [f"{name},{number}.png" for _, name, number in ravi_rows(names)]
        write(root / f"{split}.csv", "\n".join(["class_name,image_name", *rows]))


def easyfsl_json(root):
    for split, names in SPLITS.items():
        write_classes(root / "all", names)
        roots = [f"./data/tiered_imagenet/all/{name}" for name in names]
        write(root / f"{split}.json", json.dumps({"class_names": names, "class_roots": roots}))


def one_table(root):
    rows = ["id,Split,File,Label"]
    for split, names in SPLITS.items():
        write_classes(root / "photos", names)
        rows += [f"0,{split},photos\\{name}\\{n}.PNG,{name}" for _, name, n in ravi_rows(names)]
    write(root / "labels.csv", "\n".join(rows))


def ren_mini(root):
    for split, names in SPLITS.items():
        images, labels = stacked(names)
        rows = collections.defaultdict(list)
        for row, label in enumerate(labels):
            rows[names[label]].append(row)
        content = pickle.dumps({"image_data": images, "class_dict": rows}, protocol=2)
        write(root / f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl", content)


def metaoptnet_mini(root):
    stems = {"train_phase_train": "train", "train_phase_val": "train", "val": "val", "test": "test"}
    for stem, split in (stems | {"train_phase_test": "train"}).items():
        images, labels = stacked(SPLITS[split])
        content = {b"data": images, b"labels": list(labels + 64)}
        write(
            root / f"miniImageNet_category_split_{stem}.pickle", pickle.dumps(content, protocol=3)
        )


def sparse_cifar_pickles(root):
    for split, names in SPLITS.items():
        images, labels = stacked(names)
        content = {"data": np.asfortranarray(images), "labels": (labels * 9 + 2).tolist()}
        write(root / f"CIFAR_FS_{split}.pickle", pickle.dumps(content, protocol=5))


def ren_tiered(root):
    for split, names in SPLITS.items():
        images, labels = stacked(names)
        columns = [np.frombuffer(encoded(image), np.uint8)[:, None] for image in images]
        write(root / f"{split}_images_png.pkl", pickle.dumps(columns, protocol=4))
        np.savez(root / f"{split}_images.npz", images=images[..., ::-1])
        content = {
            **{"label_specific": labels, "label_specific_str": names},
            **{"label_general": labels // 2, "label_general_str": ["bird", "other"]},
        }
        write(root / f"{split}_labels.pkl", pickle.dumps(content, protocol=0))


def metaoptnet_tiered(root, step=1):
    for split, names in SPLITS.items():
        images, labels = stacked(names)
        write(root / f"{split}_labels.pkl", pickle.dumps({"labels": labels.tolist()}))
        np.savez_compressed(root / f"{split}_images.npz", images=images[..., ::step])


def jax_meta(root):
    for split, names in SPLITS.items():
        images, labels = stacked(names)
        rows = {name: np.flatnonzero(labels == index).tolist() for index, name in enumerate(names)}
        write(root / f"{split}_labels.json", json.dumps(rows))
        np.save(root / f"{split}_images.npy", images)


def npz_from_pandas(root):
    for split, names in SPLITS.items():
        images, labels = stacked(names)
        floats = images.transpose(0, 3, 1, 2) / 255
        np.savez(root / f"{split}.npz", X=floats, y=np.array(names, object)[labels])


def torchmeta(root, is_encoded=False):
    for split, names in SPLITS.items():
        write(root / f"{split}_labels.json", json.dumps(names))
        with h5py.File(root / f"{split}_data.hdf5", "w") as file:
            for name in names:
                if not is_encoded:
                    file[f"datasets/{name}"] = images_of(name)
                    continue
                rows = file.create_dataset(f"datasets/{name}", (3,), h5py.vlen_dtype(np.uint8))
                for row, image in enumerate(images_of(name)):
                    rows[row] = np.frombuffer(encoded(image), np.uint8)


def torchmeta_encoded(root):
    torchmeta(root, is_encoded=True)


WITH_SPLITS = [
    *(class_folders, wrapped_class_folders, folders_with_lists, ravi, ravi_on_imagenet),
    *(easyfsl_tables, easyfsl_json, one_table, ren_mini, metaoptnet_mini, sparse_cifar_pickles),
    *(ren_tiered, metaoptnet_tiered, jax_meta, npz_from_pandas, torchmeta, torchmeta_encoded),
]

CIFAR = {
    **{"apple": "fruit_and_vegetables", "baby": "people", "beaver": "aquatic_mammals"},
    **{"camel": "large_omnivores_and_herbivores", "rose": "flowers", "train": "vehicles_1"},
}


def cifar_folders(root):
    write_classes(root, CIFAR)


def cifar_python(root):
    """Its train and test files divide the images, whose names give their order."""
    images, labels = stacked(CIFAR)
    names = np.array([f"{row // len(CIFAR)}.png".encode() for row in range(len(labels))])
    for half, rows in (("train", slice(6, None)), ("test", slice(6))):
        content = {
            b"data": images[rows].transpose(0, 3, 1, 2).reshape(-1, 3072),
            b"fine_labels": labels[rows].tolist(),
            b"coarse_labels": (5 - labels[rows]).tolist(),
            b"filenames": names[rows].tolist(),
        }
        write(root / "cifar-100-python" / half, pickle.dumps(content, protocol=2))
    meta = {"fine_label_names": list(CIFAR), "coarse_label_names": list(CIFAR.values())[::-1]}
    write(root / "cifar-100-python/meta", pickle.dumps(meta))


def cifar_archive(root):
    cifar_python(root.with_name("unpacked"))
    with tarfile.open(root / "cifar-100-python.tar.gz", "w:gz") as archive:
        archive.add(root.with_name("unpacked") / "cifar-100-python", "cifar-100-python")


def cifar_torchmeta(root):
    with h5py.File(root / "data.hdf5", "w") as file:
        for name, coarse in CIFAR.items():
            file[f"{coarse}/{name}"] = images_of(name)


def prepare_tfds(root, name, features, splits):
    """Has tensorflow-datasets itself write `splits`, each a list of examples."""
    import tensorflow_datasets as tfds

    class Sample(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("9.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    Sample.name = name
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Sample(data_dir=root, file_format="array_record").download_and_prepare(download_config=config)


def cifar_tfds(root):
    from tensorflow_datasets import features

    examples = [
        {"image": io.BytesIO(encoded(image)), "label": name, "coarse_label": coarse, "id": f"x{n}"}
        for name, coarse in CIFAR.items()
        for n, image in enumerate(images_of(name))
    ]
    fields = {
        "id": features.Text(),
        "image": features.Image(),
        "label": features.ClassLabel(names=list(CIFAR)),
        "coarse_label": features.ClassLabel(names=list(CIFAR.values())),
    }
    prepare_tfds(root, "cifar100", fields, {"train": examples[::2], "test": examples[1::2]})


CIFAR_LAYOUTS = [cifar_folders, cifar_python, cifar_archive, cifar_torchmeta, cifar_tfds]
