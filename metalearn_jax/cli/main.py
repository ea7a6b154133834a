"""metalearn: few-shot learning in JAX.

  metalearn train    --workdir=DIR [--data=NAME|PATH --learner= --curriculum= ...]
  metalearn evaluate --workdir=DIR [--difficulty=random|easy|hard --data= --shots= ...]
  metalearn compare  DIR DIR ... [--format=markdown|csv|latex]
  metalearn report   DIR [DIR ...] [--output=FILE]
  metalearn predict  --workdir=DIR|--backbone=dinov2_small --support=DIR --query=DIR|FILE
  metalearn inspect  --data=NAME|PATH
  metalearn tsne     --workdir=DIR [--split=test --shots= ...]

`metalearn COMMAND --help` lists a command's flags. `--flagfile=FILE` reads flags from a file.
"""

import dataclasses
import os
import signal
import sys
import typing
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
from absl import app, flags, logging
from PIL import Image

from metalearn_jax import devices
from metalearn_jax.cli.commands import COMMANDS
from metalearn_jax.data.cache import cache_directory
from metalearn_jax.errors import DivergedError, InputError
from metalearn_jax.experiment import Settings
from metalearn_jax.experiment.defaults import choose

_FLAGFILE_ENCODING = "The flagfile is not plain UTF-8; save it as UTF-8 without a byte-order mark."
_DEFINERS: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    if not arguments or arguments[0] in ("help", "-h", "--help"):
        print(__doc__)
        return 0
    try:
        _dispatch(arguments[0], arguments[1:])
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, DivergedError, OSError) as error:
        print("metalearn:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print("metalearn: interrupted; the same command continues.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    return 0


def main() -> None:
    logging.set_verbosity(logging.WARNING)  # Libraries would log their start-up otherwise.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Decoding has its own limit.
    keep_compiled_programs()
    # Each command has its own flags, so absl's global parser is shown none of them.
    app.run(lambda _: run(sys.argv[1:]), argv=sys.argv[:1])


def keep_compiled_programs() -> None:
    """Turns JAX's persistent cache on, unless the user has."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_directory() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_compilation_cache_max_size", 2**31)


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
    listed = {"workdirs": stray} if COMMANDS[name].takes_workdirs else {}
    if stray and not listed:
        raise InputError(f"Unexpected argument {stray[0]!r}; write flags as --name=value.")
    for flag, about in COMMANDS[name].own_flags.items():
        if about.is_required and not values[flag].value:
            raise InputError(f"No {flag} is given; add --{flag}=PATH.")
    return listed | {flag: values[flag].value for flag in values if values[flag].present}


def _dispatch(name: str, arguments: Sequence[str]) -> None:
    command = choose("command", name, COMMANDS)
    if {"-h", "--help"} & set(arguments):
        listing = _define_flags(name).get_help(include_special_flags=False)
        print(f"metalearn {name}: {command.about}\n{listing}")
        return
    options = parse(name, arguments)
    if not command.chooses_devices:
        devices.use_every_core()
    command.run(**options)


def _define_flags(name: str) -> flags.FlagValues:
    command, values = COMMANDS[name], flags.FlagValues()
    where = {"flag_values": values, "module_name": "flags"}
    for flag, about in command.own_flags.items():
        _DEFINERS[about.kind](flag, None, about.help, **where)
    for field in dataclasses.fields(Settings):
        if field.name in command.settings:
            kind: Any = (typing.get_args(field.type) or [field.type])[0]
            default = field.default if name == "train" else None
            _DEFINERS[kind](field.name, default, field.metadata["help"], **where)
    return values
