"""The built-in partitions and WordNet."""

import hashlib

import nltk
import pytest
from layouts import write_classes

from metalearn_jax import InputError, curricula, data
from metalearn_jax.data import published
from metalearn_jax.data import wordnet as hierarchy
from metalearn_jax.data.benchmarks import BENCHMARKS

CIFAR = " ".join(published.CIFAR_SUPERCLASSES.values()).split()
MINI = " ".join(published.MINI_IMAGENET.values()).split()


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [
        ("cifar_fs", CIFAR, "e2946cdb528315d4"),
        ("fc100", CIFAR, "efd1dde9ad4c071f"),
        ("mini_imagenet", MINI, "3ac298778612ec08"),
    ],
)
def test_partitions_have_the_hash_of_the_published_lists(name, classes, expected):
    places = list(map(BENCHMARKS[name].place, sorted(classes)))
    lists = [
        [place.name for place in places if place.split == split] for split in data.Dataset._fields
    ]
    assert tuple(map(len, lists)) == BENCHMARKS[name].sizes
    assert hashlib.sha256(repr(lists).encode()).hexdigest()[:16] == expected


def test_wordnet_lets_se_tham_run_on_mini_imagenet(tmp_path, wordnet):
    write_classes(tmp_path, MINI, size=4)
    dataset = data.load_dataset("mini_imagenet", 4, "wordnet", data_dir=tmp_path)
    for images in dataset:
        sampler = curricula.se_tham().sampler
        episodes = data.Episodes(images, data.TaskShape(5, 1, 1), sampler=sampler)
        easy = episodes.draw(0, data.Moment(emphasis=-1)).classes
        assert len({images.superclasses[index] for index in easy}) == 5
    family = dict(zip(dataset.train.classes, dataset.train.superclasses, strict=True))
    boxer, mastiff, finch, robin, barrel = (
        family[name] for name in ("n02108089", "n02108551", "n01532829", "n01558993", "n02795169")
    )
    assert (boxer, finch) == (mastiff, robin)
    assert len({boxer, finch, barrel}) == 3


def test_english_names_take_their_visible_sense(wordnet):
    names = [
        "Turtle",
        "pickup_truck",
        "aquarium fish",
        "012.Laysan_Albatross",
        "seal.n.09",
        "tables",
    ]
    assert [hierarchy.synset_of(name).name() for name in names] == [
        *("turtle.n.02", "pickup.n.01", "fish.n.01", "albatross.n.02", "seal.n.09", "table.n.02")
    ]
    animals, things = (
        ["tiger", "lion"],
        ["sofa", "chair", "rose", "tulip", "bus", "car", "bee", "ant"],
    )
    found = hierarchy.wordnet_superclasses(animals + things)
    assert found[::2] == found[1::2]
    assert len(set(found)) == 5
    for name in ("qwzx", "n00000001"):
        with pytest.raises(InputError, match=f"does not know the class '{name}'"):
            hierarchy.synset_of(name)


def test_a_missing_corpus_gives_the_command_that_installs_it(monkeypatch):
    unloaded = nltk.corpus.LazyCorpusLoader("wordnet", nltk.corpus.WordNetCorpusReader, None)
    monkeypatch.setattr(nltk.corpus, "wordnet", unloaded)
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(InputError, match=r"python -m nltk\.downloader wordnet"):
        hierarchy._wordnet.__wrapped__()
