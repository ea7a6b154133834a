"""A work directory's record of which experiment it holds."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from metalearn_jax.data.image_set import Dataset
from metalearn_jax.devices import from_leader
from metalearn_jax.errors import InputError
from metalearn_jax.experiment.build import build_learner
from metalearn_jax.experiment.defaults import with_defaults
from metalearn_jax.experiment.inputs import PATH_SETTINGS, load_encoder
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.files import read_json, write_json
from metalearn_jax.learners.contract import Learner, LearnerState
from metalearn_jax.networks.passes import BatchNorm
from metalearn_jax.networks.pretrained import Pretrained
from metalearn_jax.training import checkpoints, curves, snapshots

# Version 1 lacks the settings and keys that came later, and reads as if they were unset.
FORMAT_VERSION = 2
RECORD = "experiment.json"
RESULT = "result.json"
CURVE = "learning_curve.png"

# These may change between a run and its continuation. The fingerprints stand in for the paths.
_FREE_SETTINGS = (*PATH_SETTINGS, "chunk_size", "eval_episodes")


class TrainedModel(NamedTuple):
    """What a work directory holds: enough to label new classes with no training image.

    Attributes:
        learner: rebuilt from the settings.
        state: the best on the validation classes.
        settings: with every default filled in.
        splits: the `fingerprint`, `classes`, `superclasses` and `digests` of train, val and test,
            with the `encoder` that made their features, or the `feature_length` they came with.
    """

    learner: Learner
    state: LearnerState
    settings: Settings
    splits: dict[str, dict[str, Any]]

    @property
    def row_shape(self) -> tuple[int, int, int]:
        """The shape of one image or feature vector, before any encoder."""
        size = self.settings.image_size
        return (size, size, 3) if size else (1, 1, self.splits["train"]["feature_length"])

    def inductive_learner(self) -> Learner:
        """The learner; if it is transductive, with the support set's statistics instead.

        Otherwise a label would depend on which images happen to share its batch.
        """
        if self.settings.batch_norm != BatchNorm.TRANSDUCTIVE:
            return self.learner
        return build_learner(dataclasses.replace(self.settings, batch_norm=BatchNorm.SUPPORT))

    def encoder(self) -> Pretrained | None:
        """Loads the frozen network whose features the learner takes, if it has one."""
        encoder = load_encoder(self.settings)
        if encoder and encoder.key != self.splits["train"]["encoder"]:
            raise InputError(
                f"These are not the weights of {self.settings.backbone} that the model was trained "
                "on; set weights to those."
            )
        return encoder


def load_model(workdir: str | Path, **changes: Any) -> TrainedModel:
    """Opens a work directory that `metalearn train` or `run_experiment` wrote.

    `changes` replace settings that training does not fix, such as `test_inner_steps`.
    """
    workdir = Path(workdir).expanduser()
    record = from_leader(lambda: _read_record(workdir))
    settings = Settings(**record["settings"])
    if changes := {name: value for name, value in changes.items() if value is not None}:
        settings = with_defaults(dataclasses.replace(settings, **changes))
    state = LearnerState(
        **from_leader(lambda: checkpoints.load_state(workdir / checkpoints.BEST)._asdict())
    )
    return TrainedModel(build_learner(settings), state, settings, record["splits"])


def describe(settings: Settings, data: Dataset, encoder: Pretrained | None) -> dict[str, Any]:
    splits: dict[str, dict[str, Any]] = {
        name: {
            "fingerprint": images.fingerprint,
            "classes": list(images.classes),
            "superclasses": list(images.superclasses),
            "digests": list(images.digests),
        }
        for name, images in data._asdict().items()
    }
    if encoder:
        splits["train"]["encoder"] = encoder.key
    elif data.train.holds_features:
        splits["train"]["feature_length"] = data.train.images.shape[-1]
    stored = dataclasses.asdict(settings)
    return {"format_version": FORMAT_VERSION, "settings": stored, "splits": splits}


def check_free(workdir: Path, record: dict[str, Any]) -> None:
    """Refuses a work directory in which training would overwrite or continue something else."""
    outputs = (checkpoints.LAST, checkpoints.BEST, RESULT, CURVE, curves.JSON_LINES)
    found = [name for name in outputs if (workdir / name).exists()]
    if not (workdir / RECORD).exists():
        found += [snapshots.FOLDER] * any((workdir / snapshots.FOLDER).glob("*"))
        if found:
            raise InputError(f"{workdir} holds another {found[0]}; choose a new workdir.")
        return
    stored = _read_record(workdir)
    if not found and not snapshots.has_snapshot(workdir):  # It stopped with nothing to lose.
        return
    stored["settings"] = dataclasses.asdict(Settings(**stored["settings"]))
    differences = [
        f"{name}={stored['settings'][name]}, not {value}"
        for name, value in record["settings"].items()
        if name not in _FREE_SETTINGS and stored["settings"][name] != value
    ]
    if stored["splits"] != record["splits"]:
        differences.insert(0, "other images, classes or superclasses")
    if differences:
        raise InputError(
            f"{workdir} holds another experiment ({differences[0]}); choose a new workdir, or "
            "repeat its settings to continue it."
        )


def claim(workdir: Path, record: dict[str, Any]) -> None:
    write_json(workdir / RECORD, record)


def _read_record(workdir: Path) -> dict[str, Any]:
    path = workdir / RECORD
    if not path.is_file():
        raise InputError(f"{workdir} holds no experiment; give the workdir of `metalearn train`.")
    return read_json(path, FORMAT_VERSION)
