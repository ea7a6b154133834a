"""metalearn: few-shot learning in JAX.

  metalearn train    --workdir=DIR [--data=NAME|PATH --learner= --curriculum= ...]
  metalearn evaluate --workdir=DIR [--difficulty=random|easy|hard --data= --shots= ...]
  metalearn tsne     --workdir=DIR [--split=test --shots= ...]

`metalearn COMMAND --help` lists a command's flags. `--flagfile=FILE` reads flags from a file.
"""

import dataclasses
import sys
import typing
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import app, flags, logging

from metalearn_jax.errors import DivergedError, InputError
from metalearn_jax.experiment import Settings, evaluate_experiment, plot_generated, run_experiment
from metalearn_jax.experiment.commands import TEST_SETTINGS
from metalearn_jax.experiment.defaults import choose
from metalearn_jax.experiment.results import summary
from metalearn_jax.experiment.workdir import RESULT

_FLAGFILE_ENCODING = "The flagfile is not plain UTF-8; save it as UTF-8 without a byte-order mark."
_DEFINERS: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


def _train(workdir: str, **settings: Any) -> None:
    result = run_experiment(Settings(**settings), workdir)
    print(summary(result))
    print(f"{result['tasks_per_second']:.1f} tasks a second; see {Path(workdir, RESULT)}")


def _evaluate(workdir: str, **options: Any) -> None:
    result, path = evaluate_experiment(workdir, **options)
    print(f"{summary(result)}\nSee {path}")


def _tsne(workdir: str, **options: Any) -> None:
    print(f"See {plot_generated(workdir, **options)}")


class _Command(NamedTuple):
    run: Callable[..., None]
    about: str
    settings: Collection[str]
    own_flags: dict[str, str]


_COMMANDS = {
    "train": _Command(
        _train,
        "Trains, or continues, and tests the best checkpoint. Unset flags follow the learner.",
        [field.name for field in dataclasses.fields(Settings)],
        {},
    ),
    "evaluate": _Command(
        _evaluate,
        "Tests the best checkpoint. Unset flags are as in training.",
        TEST_SETTINGS,
        {"difficulty": "random (the default), or easy or hard by the hierarchy."},
    ),
    "tsne": _Command(
        _tsne,
        "Draws a DTN's real, support and generated features for one task, 3-way by default.",
        ("data", "ways", "shots", "seed"),
        {"split": "train, val or test (the default)."},
    ),
}


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    if not arguments or arguments[0] in ("help", "-h", "--help"):
        print(__doc__)
        return 0
    try:
        _dispatch(arguments[0], arguments[1:])
    except (InputError, DivergedError, OSError) as error:
        print("metalearn:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("metalearn: interrupted; the same command continues.", file=sys.stderr)
        return 130
    return 0


def main() -> None:
    logging.set_verbosity(logging.WARNING)  # Libraries would log their start-up otherwise.
    # Each command has its own flags, so absl's global parser is shown none of them.
    app.run(lambda _: run(sys.argv[1:]), argv=sys.argv[:1])


def parse(name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that `arguments` give to a command."""
    values = _define_flags(name)
    try:
        _, *stray = values([name, *arguments])
    except flags.Error as error:
        raise InputError(f"{error}; see `metalearn {name} --help`.") from error
    except UnicodeDecodeError as error:
        raise InputError(_FLAGFILE_ENCODING) from error
    if any(argument.startswith("\ufeff") for argument in stray):
        raise InputError(_FLAGFILE_ENCODING)
    if stray:
        raise InputError(f"Unexpected argument {stray[0]!r}; write flags as --name=value.")
    if not values.workdir:
        raise InputError("No work directory is given; add --workdir=DIR.")
    return {flag: values[flag].value for flag in values if values[flag].present}


def _dispatch(name: str, arguments: Sequence[str]) -> None:
    command = choose("command", name, _COMMANDS)
    if {"-h", "--help"} & set(arguments):
        listing = _define_flags(name).get_help(include_special_flags=False)
        print(f"metalearn {name}: {command.about}\n{listing}")
    else:
        command.run(**parse(name, arguments))


def _define_flags(name: str) -> flags.FlagValues:
    command, values = _COMMANDS[name], flags.FlagValues()
    where = {"flag_values": values, "module_name": "flags"}
    own_flags = {"workdir": "The folder of checkpoints and results.", **command.own_flags}
    for flag, help in own_flags.items():
        _DEFINERS[str](flag, None, help, **where)
    for field in dataclasses.fields(Settings):
        if field.name in command.settings:
            kind: Any = (typing.get_args(field.type) or [field.type])[0]
            default = field.default if name == "train" else None
            _DEFINERS[kind](field.name, default, field.metadata["help"], **where)
    return values
