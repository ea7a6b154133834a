"""Superclasses from WordNet, for classes named by WordNet id or in English."""

import collections
import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any

from metalearn_jax.errors import InputError

WORDNET_ID = re.compile(r"(?<![a-z0-9])n(\d{8})(?!\d)")
# Easy 5-way tasks need five superclasses. tieredImageNet's hold up to thirty classes.
_FEWEST_SUPERCLASSES = 5
_LARGEST_SUPERCLASS = 30
# The kinds of noun that can be photographed. Of senses in equal use, the earlier kind wins.
_VISIBLE = ("animal", "artifact", "plant", "food", "object", "person", "phenomenon", "body")
# WordNet's counts come from a small corpus, in which a whale is as often a large person.
_TELLING_USES = 4


def wordnet_superclasses(classes: Sequence[str]) -> list[str | None]:
    """Each class's most general ancestor that holds at most a fifth of `classes`, and thirty."""
    paths = [max(synset_of(name).hypernym_paths(), key=_depth_then_names) for name in classes]
    sizes = collections.Counter(ancestor for path in paths for ancestor in path)
    limit = min(max(len(classes) // _FEWEST_SUPERCLASSES, 1), _LARGEST_SUPERCLASS)
    return [
        next((node for node in path if sizes[node] <= limit), path[-1]).name() for path in paths
    ]


def ancestor_ids(wordnet_id: str) -> set[str]:
    paths = synset_of(wordnet_id).hypernym_paths()
    return {f"n{node.offset():08d}" for path in paths for node in path}


def synset_of(name: str) -> Any:
    """The meaning of a class: its id, a name such as "seal.n.09", or its usual visible sense."""
    wordnet, leaf = _wordnet(), name.rpartition("/")[2].casefold()
    from nltk.corpus.reader.wordnet import WordNetError

    try:
        with warnings.catch_warnings(action="ignore"):  # An unknown id warns, and gives None.
            if found := WORDNET_ID.search(leaf):
                synset = wordnet.synset_from_pos_and_offset("n", int(found[1]))
            elif re.fullmatch(r".+\.n\.\d+", leaf):
                synset = wordnet.synset(leaf)
            else:
                synset = _commonest_sense(
                    re.findall(r"[^\W\d_][^\W_]*(?:'s)?", leaf.partition(",")[0])
                )
    except (WordNetError, ValueError):
        synset = None
    if synset is None:
        raise InputError(
            f"WordNet does not know the class {name!r}; name it by an English noun or a WordNet "
            "id, or set hierarchy to a class,superclass table."
        )
    return synset


def _commonest_sense(words: list[str]) -> Any:
    """Drops leading words until WordNet knows the rest: an aquarium fish is a fish."""
    for start in range(len(words)):
        phrase = "_".join(words[start:])
        senses = _wordnet().synsets(phrase, "n") or _wordnet().synsets(phrase.replace("_", ""), "n")
        ranked = [
            (-(_uses(sense, phrase) // _TELLING_USES), _VISIBLE.index(kind), place)
            for place, sense in enumerate(senses)
            if (kind := sense.lexname().removeprefix("noun.")) in _VISIBLE
            and not sense.instance_hypernyms()
        ]
        if senses:
            return senses[min(ranked)[2] if ranked else 0]
    return None


def _uses(sense: Any, phrase: str) -> int:
    return sum(lemma.count() for lemma in sense.lemmas() if lemma.name().casefold() == phrase)


def _depth_then_names(path: list[Any]) -> tuple[int, list[str]]:
    return len(path), [node.name() for node in path]


@functools.cache
def _wordnet() -> Any:
    from nltk.corpus import wordnet  # Slow to import.

    try:
        wordnet.ensure_loaded()
    except LookupError as error:
        raise InputError(
            "WordNet is not installed; run `python -m nltk.downloader wordnet`."
        ) from error
    return wordnet
