import dataclasses
import json
import pickle

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from samples import Tiny, image_set

from metalearn_jax import DivergedError, InputError, curricula, data, evaluation, learners, training
from metalearn_jax.training import checkpoints, snapshots

SHAPE = data.TaskShape(3, 1, 3)
PLAN = training.Plan(SHAPE, tasks=120, tasks_per_batch=2, epochs="MMMM", val_episodes=10)


def test_the_best_state_is_chosen_on_validation_and_test_is_never_read(glyphs, tmp_path):
    # The last epoch climbs the loss.
    optimizer = optax.adam(lambda update: jnp.where(update < 45, 1e-2, -0.3))
    learner, blind = learners.protonet(Tiny()), glyphs._replace(test=None)
    trained = training.train(learner, blind, PLAN, optimizer, workdir=tmp_path, progress=False)
    scores = [record.val_accuracy for record in trained.history]
    assert scores[trained.best_epoch] == max(scores) > scores[-1]
    assert evaluation.evaluate(learner, trained.state, glyphs.val, SHAPE, 10).accuracy == max(
        scores
    )
    chex.assert_trees_all_equal(training.load_state(tmp_path / "best.msgpack"), trained.state)
    with pytest.raises(InputError, match="another experiment"):
        training.train(
            learner, blind, dataclasses.replace(PLAN, seed=1), workdir=tmp_path, resume=True
        )
    with pytest.raises(InputError, match="set resume"):
        training.train(learner, blind, PLAN, workdir=tmp_path)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(glyphs, tmp_path):
    optimizer = optax.sgd(lambda update: jnp.where(update < 35, 1e-3, 1e38))
    with pytest.raises(DivergedError, match=r"non-finite in epoch 3 and .* keeps epoch 2"):
        training.train(learners.protonet(Tiny()), glyphs, PLAN, optimizer, workdir=tmp_path)
    assert len(json.loads(snapshots.read_snapshot(tmp_path)["progress"])["history"]) == 2
    for name in ("last.msgpack", "best.msgpack"):
        chex.assert_tree_all_finite(training.load_state(tmp_path / name))


def test_the_phase_switches_at_a_batch_boundary_and_episodes_ignore_the_batch_size():
    dataset = data.Dataset(*(image_set([5] * 6, name=name) for name in data.Dataset._fields))

    def drawn(tasks_per_batch):
        seen = {}

        def sampler(images, ways):
            def draw(rng, moment):
                seen[rng.random()] = moment.emphasis
                return range(ways)

            return draw

        plan = training.Plan(SHAPE, 24, tasks_per_batch, "MM", val_episodes=2)
        curriculum = curricula.Curriculum(sampler, pace=curricula.easy_to_hard(0.25))
        training.train(learners.protonet(Tiny()), dataset, plan, curriculum=curriculum)
        return seen

    by_two, by_four = drawn(2), drawn(4)
    assert list(by_two) == list(by_four)
    assert list(by_two.values()) == [-1] * 6 + [1] * 18
    assert list(by_four.values()) == [-1] * 8 + [1] * 16


def test_loading_a_checkpoint_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "best.msgpack").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match="no checkpoint"):
        training.load_state(tmp_path / "best.msgpack")
    assert not (tmp_path / "ran").exists()


def test_a_cut_or_newer_checkpoint_is_named(tmp_path):
    path = tmp_path / "best.msgpack"
    checkpoints.save_checkpoint(path, format_version=2, state=np.zeros(100))
    with pytest.raises(InputError, match="format version 2"):
        training.load_state(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="cut short"):
        training.load_state(path)
