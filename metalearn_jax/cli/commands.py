"""Each command: its flags, the function that it calls, and what it prints."""

import dataclasses
import io
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from metalearn_jax import data, devices, experiment
from metalearn_jax.errors import InputError
from metalearn_jax.experiment.commands import TEST_SETTINGS
from metalearn_jax.experiment.comparison import COMPARE_SETTINGS
from metalearn_jax.experiment.defaults import choose, with_defaults
from metalearn_jax.experiment.inputs import DATA_SETTINGS
from metalearn_jax.experiment.prediction import write_answers
from metalearn_jax.experiment.results import summary
from metalearn_jax.experiment.tables import FORMATS
from metalearn_jax.experiment.workdir import RESULT
from metalearn_jax.training.loop import CHECKPOINT_SECONDS


class Flag(NamedTuple):
    help: str
    kind: type = str
    is_required: bool = False


class Command(NamedTuple):
    """`settings` names the fields of `Settings` that are flags here, beside its `own_flags`."""

    run: Callable[..., None]
    about: str
    settings: Collection[str]
    own_flags: dict[str, Flag]
    takes_workdirs: bool = False
    chooses_devices: bool = False


def _train(workdir: str, checkpoint_seconds: float = CHECKPOINT_SECONDS, **options: Any) -> None:
    settings = experiment.Settings(**_start_devices(**options))
    devices.use_every_core(with_defaults(settings).tasks_per_batch)
    result = experiment.run_experiment(settings, workdir, checkpoint_seconds=checkpoint_seconds)
    if devices.is_leader():
        print(summary(result))
        print(f"{result['tasks_per_second']:.1f} tasks a second; see {Path(workdir, RESULT)}")


def _evaluate(workdir: str, **options: Any) -> None:
    result, path = experiment.evaluate_experiment(workdir, **_start_devices(**options))
    if devices.is_leader():
        print(f"{summary(result)}\nSee {path}")


def _start_devices(
    deterministic: bool = False,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    **others: Any,
) -> dict[str, Any]:
    """Acts on the flags that must come before JAX computes anything, and returns the others."""
    if deterministic:
        devices.use_deterministic_kernels()
    if distributed or (coordinator, processes, process_id) != (None, None, None):
        try:
            jax.distributed.initialize(coordinator, processes, process_id)
        except ValueError as error:
            raise InputError(
                f"Cannot join the other processes ({error}); outside Slurm and TPU pods, set "
                "coordinator, processes and process_id."
            ) from error
    return others


def _compare(workdirs: list[str], format: str = "markdown", **options: Any) -> None:
    choose("format", format, FORMATS)
    print(experiment.format_comparison(experiment.compare(workdirs, **options), format))


def _report(workdirs: list[str], **options: Any) -> None:
    print(f"See {experiment.write_report(workdirs, **options)}")


def _tsne(workdir: str, **options: Any) -> None:
    print(f"See {experiment.plot_generated(workdir, **options)}")


def _inspect(sheet: str = "contact_sheet.png", **options: Any) -> None:
    from metalearn_jax.experiment import sheets  # Imports matplotlib, which is slow.

    path = sheets.sheet_path(sheet)
    inspection = data.inspect_data(options.pop("data", "glyphs"), **options)
    print(inspection)
    if sheets.save_data_sheet(inspection, path):
        print(f"See {path}")


def _predict(sheet: str | None = None, **options: Any) -> None:
    from metalearn_jax.experiment import sheets

    path, drawn, failures = sheets.sheet_path(sheet) if sheet else None, sheets.AnswerSheet(), 0

    def watched(answers: Iterator[experiment.Answer]) -> Iterator[experiment.Answer]:
        nonlocal failures
        for answer in answers:
            drawn.add(answer)
            if answer.error:
                failures += 1
                print("metalearn:", answer.error, file=sys.stderr)
            yield answer

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    write_answers(watched(experiment.predict(**options)), sys.stdout)
    if path:
        drawn.save(path)
    if failures:
        raise InputError(f"Queries that could not be read, whose rows have no label: {failures}.")


_WORKDIR = {"workdir": Flag("The folder of checkpoints and results.", is_required=True)}
_DIFFICULTY = {"difficulty": Flag("random (the default), or easy or hard by the hierarchy.")}
_COMPARISON = _DIFFICULTY | {"across_batch_norm": Flag("Rank runs of any batch-norm mode.", bool)}
_DEVICES = {
    "deterministic": Flag("Make a GPU's results repeatable, at some cost in speed.", bool),
    "distributed": Flag("Join the other processes of a Slurm job or a TPU pod.", bool),
    "coordinator": Flag("Elsewhere: HOST:PORT of the first process."),
    "processes": Flag("With coordinator: how many there are.", int),
    "process_id": Flag("With coordinator: which this is, from 0.", int),
}

COMMANDS = {
    "train": Command(
        _train,
        "Trains, or continues, and tests the best checkpoint. Unset flags follow the learner.",
        [field.name for field in dataclasses.fields(experiment.Settings)],
        _WORKDIR
        | _DEVICES
        | {"checkpoint_seconds": Flag("Between checkpoints; 60 by default.", float)},
        chooses_devices=True,  # No more than its batches keep busy.
    ),
    "evaluate": Command(
        _evaluate,
        "Tests the best checkpoint. Unset flags are as in training.",
        TEST_SETTINGS,
        _WORKDIR | _DIFFICULTY | _DEVICES,
    ),
    "compare": Command(
        _compare,
        "Ranks the runs DIR DIR ... on identical episodes, against the first.",
        COMPARE_SETTINGS,
        _COMPARISON | {"format": Flag("markdown (the default), csv or latex.")},
        takes_workdirs=True,
    ),
    "report": Command(
        _report,
        "Writes one HTML page about the run DIR, or about the comparison of DIR DIR ...",
        COMPARE_SETTINGS,
        _COMPARISON | {"output": Flag("By default DIR/report.html, or comparison.html.")},
        takes_workdirs=True,
    ),
    "predict": Command(
        _predict,
        "Labels new images from a few examples of each class, as CSV on standard output.",
        ("weights", "test_inner_steps"),
        {
            "support": Flag("A folder for each class, or a table of file,label.", is_required=True),
            "query": Flag("An image, or a folder of any number.", is_required=True),
            "workdir": Flag("The folder of a trained model."),
            "backbone": Flag("Instead, with no training: dinov2_small or resnet18."),
            "image_size": Flag("With backbone: the side of the images, 224 by default.", int),
            "sheet": Flag("A PNG file in which to draw the answers."),
        },
    ),
    "inspect": Command(
        _inspect,
        "Reports what a data set holds and what is wrong with it, and draws a contact sheet.",
        (*DATA_SETTINGS, "image_size"),
        {"sheet": Flag("The PNG file to draw; contact_sheet.png by default.")},
    ),
    "tsne": Command(
        _tsne,
        "Draws a DTN's real, support and generated features for one task, 3-way by default.",
        ("data", "data_dir", "ways", "shots", "seed"),
        _WORKDIR | {"split": Flag("train, val or test (the default).")},
    ),
}
