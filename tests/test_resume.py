import json
import os
import resource
import signal
import subprocess
import sys
import threading

import chex
import numpy as np
import pytest
import resumable

from metalearn_jax import InputError, training
from metalearn_jax.training import run, snapshots


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Checks a run against one that nothing stopped."""
    root, runs = tmp_path_factory.mktemp("unbroken"), {}

    def check(name, workdir):
        if name not in runs:
            runs[name] = resumable.train(name, root / name)
        resumed = resumable.train(name, workdir)
        chex.assert_trees_all_equal(resumed.state, runs[name].state)
        for file in ("best.msgpack", "last.msgpack"):
            chex.assert_trees_all_equal(
                *(training.load_state(d / file) for d in (workdir, root / name))
            )
        assert (workdir / "curves.jsonl").read_text() == (root / name / "curves.jsonl").read_text()
        assert (
            len({tuple(r._replace(seconds=0) for r in t.history) for t in (resumed, runs[name])})
            == 1
        )
        return root / name

    return check


def progress(workdir):
    return json.loads(snapshots.read_snapshot(workdir)["progress"])


def at_progress(share, action):
    """Changes a curriculum so that it acts, once, on drawing a task past `share`."""
    pending = [action]

    def change(curriculum):
        def pace(done):
            if done > share and pending:
                pending.pop()()
            return curriculum.pace(done)

        return curriculum._replace(pace=pace)

    return change


@pytest.mark.parametrize("name", resumable.RUNS)
def test_a_run_that_is_killed_at_a_random_moment_ends_the_same(unbroken, tmp_path, name):
    delay = np.random.default_rng(list(name.encode())).uniform(0.1, 0.5)
    command = [sys.executable, resumable.__file__, name, tmp_path, str(delay)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    unbroken(name, tmp_path)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first_even_within_a_round(unbroken, tmp_path, monkeypatch, number):
    monkeypatch.setattr(run, "_SECONDS_PER_CALL", 1e-9)
    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt):
        resumable.train("mtl", tmp_path, at_progress(0.75, lambda: os.kill(os.getpid(), number)))
    assert (progress(tmp_path)["done"], len(progress(tmp_path)["history"])) == (13, 2)
    assert signal.getsignal(number) is before
    monkeypatch.undo()
    unbroken("mtl", tmp_path)


def test_a_disk_that_fills_loses_only_the_work_since_the_last_checkpoint(unbroken, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = at_progress(0.75, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1])))
    try:
        with pytest.raises(OSError, match="free some space"):
            resumable.train("mtl", tmp_path, fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(progress(tmp_path)["history"]) == 2
    unbroken("mtl", tmp_path)


def test_two_runs_cannot_share_a_workdir(tmp_path):
    errors = []

    def second_run():
        with pytest.raises(InputError) as refusal:
            resumable.train("mtl", tmp_path)
        errors.append(str(refusal.value))

    with snapshots.exclusive(tmp_path):
        thread = threading.Thread(target=second_run)
        thread.start()
        thread.join()
    assert "Another run is using" in errors[0]


def test_curves_go_to_json_lines_and_tensorboard(unbroken, tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event

    workdir = unbroken("meta_sgd", tmp_path)
    points = list(map(json.loads, (workdir / "curves.jsonl").read_text().splitlines()))
    assert [point["tasks"] for point in points] == [24, 48, 60, 60, 84, 108, 120, 120]
    assert [point.get("emphasis") for point in points[:4]] == [-1, -1, 1, None]
    assert 0 < points[0]["least_weight"] < 0.5 < points[0]["most_weight"] < 1
    content, events = next((workdir / "tensorboard").iterdir()).read_bytes(), []
    while content:
        end = 12 + int.from_bytes(content[:8], "little")
        events.append(Event.FromString(content[12:end]))
        content = content[end + 4 :]
    assert [event.step for event in events] == [point["updates"] for point in points]
    last = {value.tag: value.simple_value for value in events[-1].summary.value}
    assert last["validation/accuracy"] == pytest.approx(points[-1]["accuracy"])
