import collections
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from samples import Pixels, image_set

from metalearn_jax import InputError, curricula, data, learners, training
from metalearn_jax.curricula import Epoch
from metalearn_jax.training.curves import read_curves

SHAPE = data.TaskShape(ways=3, shots=1, queries=2)
FAMILIES = image_set([4] * 12, list("aaaabbbcccdd"))


def superclass_counts(sampler, emphasis=0.0, images=FAMILIES, count=300):
    episodes = data.Episodes(images, SHAPE, sampler=sampler)
    drawn = (episodes.draw(index, data.Moment(emphasis)).classes for index in range(count))
    return np.array([len({images.superclasses[c] for c in classes}) for classes in drawn])


def test_weights_follow_equations_7_and_8():
    scores = jnp.array([1.0, 2.0, 4.0])
    np.testing.assert_allclose(curricula.task_weights(scores, -1), [4 / 7, 2 / 7, 1 / 7], rtol=1e-6)
    np.testing.assert_allclose(curricula.task_weights(scores, 1), [1 / 7, 2 / 7, 4 / 7], rtol=1e-6)
    np.testing.assert_allclose(curricula.task_weights(scores, 0), [1 / 3] * 3, rtol=1e-6)
    extremes = curricula.task_weights(jnp.array([0.0, jnp.inf]), -1)
    np.testing.assert_allclose(extremes, [1, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("pace", "expected"),
    [
        (curricula.easy_to_hard(0.25), [-1, 1, 1, 1]),
        (curricula.easy_to_hard(0), [1, 1, 1, 1]),
        (curricula.easy_to_hard(1), [-1, -1, -1, -1]),
        (curricula.hard_to_easy(1 / 3), [1, 1, -1, -1]),
        (curricula.phases([-1, 0, 2], [0.2, 0.6]), [-1, 0, 0, 2]),
        (curricula.smooth, [-1, -0.5, 0, 0.5]),
    ],
)
def test_paces(pace, expected):
    assert [pace(progress) for progress in (0, 0.25, 0.5, 0.75)] == expected


@pytest.mark.parametrize("ends", [[], [0.7, 0.2], [0.5, 1.5], [0.5, float("nan")]])
def test_phases_that_do_not_fit_are_refused(ends):
    with pytest.raises(InputError, match="phases"):
        curricula.phases([-1, 0, 1], ends)


def test_se_tham_draws_easy_tasks_across_superclasses_and_hard_ones_within():
    sampler = curricula.se_tham().sampler
    large = image_set([4] * 12, list("aaaabbbbcccc"))
    assert set(superclass_counts(sampler, -1, large)) == {3}
    assert set(superclass_counts(sampler, 1, large)) == {1}


def test_a_small_superclass_is_merged_with_just_one_other():
    counts = superclass_counts(curricula.hard_classes, count=1000)
    # A quarter of the draws start from "d"; then a few take all three from its partner.
    assert set(counts) == {1, 2}
    assert np.mean(counts == 2) == pytest.approx(0.25 * (1 - (4 / 20 + 2 / 10) / 3), abs=0.04)


@pytest.mark.parametrize(("emphasis", "hard_share"), [(-1, 0.2), (1, 0.8)])
def test_probabilistic_et_follows_its_phase_four_times_in_five(emphasis, hard_share):
    counts = superclass_counts(curricula.se_tham(probability=0.8).sampler, emphasis, count=1000)
    assert np.mean(counts < 3) == pytest.approx(hard_share, abs=0.04)


def test_easy_tasks_need_enough_superclasses():
    with pytest.raises(InputError, match="2 superclasses and an easy task needs 3"):
        curricula.easy_classes(image_set([4] * 4, list("aabb")), 3)


def test_mining_tops_up_a_short_pool_with_distinct_classes():
    episodes = data.Episodes(FAMILIES, SHAPE, sampler=curricula.hard_tasks(0.25).sampler)
    for index in range(20):
        classes = episodes.draw(index, data.Moment(0, 0.1, [5, 7, 7, 7])).classes
        assert 7 in classes
        assert len(set(classes)) == 3


def test_a_planted_confusable_class_is_mined_from_training_classes():
    def patterns(name):
        # Each class is one image over and over, but the first is noise that resembles the others.
        images = image_set([8] * 12, name=name)
        pixels = images.images[images.starts].repeat(8, axis=0)
        pixels[:8] = images.images[images.starts[1:9]]
        return dataclasses.replace(images, images=pixels)

    mined, others, splits = collections.Counter(), collections.Counter(), []

    def recording(images, ways):
        splits.append(images.name)
        draw = curricula.hard_tasks().sampler(images, ways)

        def record(rng, moment):
            classes = draw(rng, moment)
            (mined if moment.round_progress < 1 / 6 else others).update(classes)
            return classes

        return record

    learner, dataset = (
        learners.protonet(Pixels()),
        data.Dataset(*map(patterns, data.Dataset._fields)),
    )
    plan = training.Plan(data.TaskShape(3, 1, 6), tasks=960, epochs="M", val_episodes=2)
    training.train(
        learner, dataset, plan, curriculum=curricula.Curriculum(recording), progress=False
    )
    assert splits == ["train"]
    assert mined.most_common(1)[0][0] == 0
    assert mined[0] / mined.total() > 1.5 * others[0] / others.total()


@pytest.mark.parametrize(
    ("emphasis", "hardness", "shares"),
    [
        (1, [1, 2, 4], [1 / 7, 2 / 7, 4 / 7]),
        (-2, [1, 2, 4], [16 / 21, 4 / 21, 1 / 21]),
        (0, [0, 1, np.inf], [1 / 3] * 3),
        (50, [0, 1, np.inf], [0, 0, 1]),
    ],
)
def test_replay_draws_the_last_random_tasks_by_equation_8(emphasis, hardness, shares):
    episodes = data.Episodes(FAMILIES, SHAPE, sampler=curricula.replay(share=0.25).sampler)
    tasks = np.arange(12).reshape(4, 3).tolist()  # The first was itself a replay.
    moment = data.Moment(emphasis, 0.2, last_tasks=tasks, last_hardness=[2, *hardness])

    def counts(moment):
        drawn = [sorted(episodes.draw(index, moment).classes) for index in range(1000)]
        return np.array([drawn.count(task) for task in tasks])

    np.testing.assert_allclose(counts(moment) / 1000, [0, *shares], atol=0.05)
    assert counts(moment._replace(round_progress=0.25)).sum() < 50
    assert counts(data.Moment(emphasis)).sum() < 50


@pytest.mark.parametrize("share", [0, 0.95])
def test_replay_needs_both_random_and_replayed_tasks(share):
    with pytest.raises(InputError, match="share of replayed tasks"):
        curricula.replay(share=share)


def test_replay_finds_planted_twins_and_weighs_all_tasks_alike(tmp_path):
    def with_twins(name):
        images = image_set([4] * 6, name=name)
        pixels = images.images[images.starts[[0, 0, 2, 3, 4, 5]]].repeat(4, axis=0)
        return dataclasses.replace(images, images=pixels // 2 + images.images // 16)

    replays, has_twins = curricula.replay(pace=curricula.easy_to_hard(0.5)), {-1: [], 1: []}

    def recording(images, ways):
        draw = replays.sampler(images, ways)

        def record(rng, moment):
            classes = draw(rng, moment)
            if moment.last_tasks and moment.round_progress < 0.5:
                has_twins[moment.emphasis].append({0, 1} <= set(classes))
            return classes

        return record

    dataset = data.Dataset(*map(with_twins, data.Dataset._fields))
    plan = training.Plan(SHAPE, tasks=480, epochs="M", val_episodes=2)
    curriculum, learner = replays._replace(sampler=recording), learners.protonet(Pixels())
    training.train(learner, dataset, plan, curriculum=curriculum, workdir=tmp_path, progress=False)
    # One random task in five has both twins.
    assert np.mean(has_twins[-1]) < 0.05
    assert np.mean(has_twins[1]) > 0.8
    assert {point.get("most_weight") for point in read_curves(tmp_path)} == {0.25, None}


def test_oat_yields_exactly_equation_7():
    expected = "AAAAA" * 2 + "AAAAM" * 2 + "AAAMM" * 2
    assert "".join(curricula.oat_epochs()) == expected
    assert list(curricula.oat_epochs(5, [0, 0, 1, 1, 2, 2])) == list(expected)
    assert "".join(curricula.oat_epochs(2, [0, 1, 2])) == "AAAMMM"
    with pytest.raises(InputError, match="from 0 to 2"):
        list(curricula.oat_epochs(2, [3]))


def test_the_schedules_that_oat_is_compared_with():
    assert "".join(curricula.meta_only_epochs(3)) == "MMM"
    assert "".join(curricula.two_stage_epochs()) == "".join(sorted(curricula.oat_epochs()))
    assert "".join(curricula.written_epochs("3A-m-1A-2M")) == "AAAMAMM"


def test_at_is_random_annealed_and_as_long_as_oat():
    draws = np.array([list(curricula.at_epochs(seed=seed)) for seed in range(500)]) == "M"
    expected = 1 - 0.976 ** (20 * np.arange(30) // 30)
    np.testing.assert_allclose(draws.mean(0), expected, atol=0.07)
    assert draws.sum(1).mean() == pytest.approx(6, abs=0.4)
    assert list(curricula.at_epochs(seed=3)) == list(curricula.at_epochs(seed=3))
    assert "".join(curricula.at_epochs(3, decay=1)) == "AAM"


@pytest.mark.parametrize("tasks", [1, 7, 100, 2400])
def test_tasks_scale_the_whole_schedule(tasks):
    plan = training.Plan(tasks=tasks, epochs=curricula.oat_epochs(), auxiliary_ratio=7.5)
    for kind, total in ((Epoch.META, tasks / 4), (Epoch.AUXILIARY, 7.5 * tasks)):
        made = [u for stretch in plan.stretches() if stretch.kind is kind for u in stretch.updates]
        assert made == list(range(int(np.ceil(total))))
