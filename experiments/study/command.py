"""The command line of the binaries."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from absl import app, flags, logging
from filelock import Timeout

from metalearn_jax import DivergedError, InputError, devices
from metalearn_jax.cli.main import keep_compiled_programs
from metalearn_jax.data.benchmarks import BENCHMARKS
from study.claims import Study, verdicts
from study.pictures import plot_table
from study.records import COMMITTED, Records
from study.runs import Run, Test
from study.tables import MOST_SEEDS, SCALES, Table

_SCALE = flags.DEFINE_enum("scale", "cpu", SCALES, "The paper's protocol, or a small one.")
_ROWS = flags.DEFINE_list("rows", None, "Run only the rows with these labels.")
_SHOTS = flags.DEFINE_integer("shots", None, "Run only what is tested with so many shots.")
_SEEDS = flags.DEFINE_integer("seeds", None, "How many; by default the table's.", 1, MOST_SEEDS)
_DATA_ROOT = flags.DEFINE_string(
    "data_root", None, "Holds a folder for each benchmark, by its name; else tensorflow-datasets."
)
_WORKDIR = flags.DEFINE_string("workdir", "runs/papers", "For checkpoints, tables and plots.")
_RESULTS = flags.DEFINE_string("results", None, "For result files; by default experiments/results.")
_DRY_RUN = flags.DEFINE_boolean("dry_run", False, "Print the cost and what is known; run nothing.")
_TRIAL = flags.DEFINE_boolean("trial", False, "Make three updates of each run, to check a set-up.")


def main(study_at: Callable[[str], Study], scales: Sequence[str] = SCALES) -> None:
    flags.register_validator(_SCALE, scales.__contains__, f"The only scale is {scales[0]}.")
    logging.set_verbosity(logging.WARNING)
    keep_compiled_programs()
    try:
        app.run(lambda argv: run(study_at, argv[1:]))
    except (InputError, OSError) as error:
        sys.exit(str(error))


def run(study_at: Callable[[str], Study], names: list[str]) -> int:
    """Carries out the named tables under the parsed flags, and returns the exit status."""
    study = study_at(_SCALE.value)
    if not names or set(names) - study.tables.keys():
        raise app.UsageError(f"Name one or more of {', '.join(study.tables)}.")
    tables = {name: study.tables[name] for name in names}
    labels = dict.fromkeys(label for table in tables.values() for label in table.rows)
    if set(_ROWS.value or ()) - labels.keys():
        raise app.UsageError(f"--rows takes {', '.join(labels)}.")
    root = Path(_WORKDIR.value, "trial" * _TRIAL.value).expanduser()
    folder = root / "results" if _TRIAL.value else Path(_RESULTS.value or COMMITTED).expanduser()
    records = Records(folder, _TRIAL.value)

    wanted = _chosen_runs(tables.values())
    if not wanted:
        raise app.UsageError(f"None of these rows is tested with --shots={_SHOTS.value}.")
    drawn = {next(table.cells()).run for table in tables.values() if table.draw}

    def is_left(each: Run) -> bool:
        has_model = (records.workdir(root, each) / "result.json").exists()
        is_tested = not records.lacks(each, _tests_of(each, study))
        return not is_tested or (each in drawn and not has_model)

    left = list(filter(is_left, wanted))
    hours = sum(each.core_hours for each in left)
    print(
        f"{len(left)} of {len(wanted)} runs are left, of about {hours:.1f} CPU core-hours in full."
    )
    failures = 0
    if not _DRY_RUN.value:
        _require_images(left)
        devices.use_every_core(4)
        for each in left:
            failures += not _complete(each, _tests_of(each, study), records, root, is_left)

    root.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        path, text = (
            root / f"{Path(sys.argv[0]).stem}_{name}_{_SCALE.value}",
            table.markdown(records),
        )
        print(f"\n{text}")
        path.with_suffix(".md").write_text(f"{text}\n", encoding="utf-8")
        if table.axis:
            plot_table(table, records, path.with_suffix(".png"))
            print(f"See {path.with_suffix('.png')}")
        first = next(table.cells()).run
        if table.draw and not _DRY_RUN.value and not is_left(first):
            print("See", *table.draw(records.workdir(root, first)))
    if study.claims:
        print(f"\n{verdicts({_SCALE.value: study}, records)}")
    return min(failures, 1)


def _chosen_runs(tables: Iterable[Table]) -> list[Run]:
    """Seed by seed, so that a part of the work is already a fair comparison."""
    runs = [
        each
        for table in tables
        for label, row in table.rows.items()
        for cell in row
        for each in cell.runs(_SEEDS.value or (1 if _TRIAL.value else table.seeds))
        if label in (_ROWS.value or [label]) and _SHOTS.value in (None, cell.test.shots)
    ]
    return sorted(dict.fromkeys(runs), key=lambda each: each.seed)


def _tests_of(each: Run, study: Study) -> set[Test]:
    """Those of every table, as a later one may no longer find the checkpoint."""
    cells = (cell for table in study.tables.values() for cell in table.cells())
    return {cell.test for cell in cells if each in cell.runs(each.seed + 1)}


def _complete(
    each: Run, tests: set[Test], records: Records, root: Path, is_left: Callable[[Run], bool]
) -> bool:
    """Whether nothing went wrong. Several processes can share out the runs of one command."""
    try:
        with records.lock(each):
            if is_left(each):  # Another process may have done it by now.
                print(each.name, flush=True)
                if records.lacks(each, tests):
                    records.complete(each, tests, root, _data_root())
                else:  # Only a picture needs the model, so the record stays as it is.
                    records.train(each, root, _data_root())
    except Timeout:
        print(f"{each.name} is left to the process that has it.", flush=True)
    except (InputError, DivergedError) as error:
        print(f"{each.name} failed: {error}", file=sys.stderr)
        return False
    except KeyboardInterrupt:
        sys.exit("Interrupted; the same command continues.")
    return True


def _require_images(runs: Iterable[Run]) -> None:
    root = _data_root()
    for name in sorted({each.settings.data for each in runs} & BENCHMARKS.keys()):
        if root is None and BENCHMARKS[name].tfds_name is None:
            raise InputError(f"tensorflow-datasets has no {name}; set --data_root.")
        if root is not None and not (root / name).exists():
            raise InputError(f"There is no folder {root / name}; correct --data_root.")


def _data_root() -> Path | None:
    return Path(_DATA_ROOT.value).expanduser() if _DATA_ROOT.value else None
