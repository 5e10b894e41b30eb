"""Planning, halving and packing, on synthetic learning curves."""

import math
import random

import pytest

from sweeper.planning.halving import compute_rungs
from sweeper.planning.packing import Packer
from sweeper.planning.planner import plan_training
from sweeper.results.ranking import rank_candidates
from sweeper.store.records import Fit, FitKey
from tests.support import prepare_test_sweep
from trainers.objective import ScoreRecord


def make_sweep(candidate_count, **settings):
    space = {"learning_rate": [index + 1 for index in range(candidate_count)]}
    return prepare_test_sweep({"data": "circle", "fixed": {"epochs": 27}, "sweep": space} | settings)


def generate_score(key, epoch):
    return random.Random(f"{key}{epoch}").random() + epoch / 20


def simulate_sweep(sweep, random_generator, score_function=generate_score):
    """Complete tasks in random order and return the fits. A score of None simulates divergence."""
    fits = {}
    while True:
        plan = plan_training(sweep.metadata, sweep.proposals, fits)
        for key in plan.pruned_keys:
            fits[key].state = "pruned"
        if not plan.tasks:
            assert plan.is_search_complete
            return fits
        task = random_generator.choice(plan.tasks)
        fit = fits.setdefault(task.key, Fit(*task.key))
        assert fit.state in ("pending", "pruned")
        for fit.epoch in range(task.epoch + 1, task.target_epoch + 1):
            if (epoch_score := score_function(task.key, fit.epoch)) is None:
                fit.state = "diverged"
                break
            if not fit.best_history or epoch_score > fit.best_history[-1].score:
                fit.best_history.append(ScoreRecord(fit.epoch, epoch_score, 0))
        else:
            fit.state = "finished" if fit.epoch == 27 else "pending"


@pytest.mark.parametrize("seed", range(5))
def test_halving_equals_synchronous_rounds_for_any_completion_order(seed):
    sweep = make_sweep(40, halving={"min_epochs": 1, "factor": 3})
    promoted_keys, expected = [FitKey(proposal.id, 0) for proposal in sweep.proposals], {}
    for level, rung in enumerate([1, 3, 9], 1):
        promoted_keys.sort(key=lambda key: -max(generate_score(key, epoch) for epoch in range(1, rung + 1)))
        expected |= dict.fromkeys(promoted_keys, rung)
        del promoted_keys[math.ceil(40 / 3**level) :]
    fits = simulate_sweep(sweep, random.Random(seed))
    assert {key: fit.epoch for key, fit in fits.items()} == expected | dict.fromkeys(promoted_keys, 27)
    assert {fit.state for key, fit in fits.items() if key not in promoted_keys} == {"pruned"}


@pytest.mark.parametrize("settings", [{}, {"replicates": 3}, {"finalists": 3, "replicates": 3}])
def test_halving_with_divergence_and_replicates_is_deterministic(settings):
    def generate_score_or_divergence(key, epoch):
        divergence_probability = 0.003 if key.replicate else 0.015
        return None if random.Random(f"{epoch}{key}").random() < divergence_probability else generate_score(key, epoch)

    sweep = make_sweep(24, halving=True, **settings)
    outcomes = [
        rank_candidates(
            sweep.metadata, sweep.proposals, simulate_sweep(sweep, random.Random(seed), generate_score_or_divergence)
        )
        for seed in range(4)
    ]
    assert (
        len(
            {
                tuple((result.id, result.state, result.score) for result in candidate_results)
                for candidate_results in outcomes
            }
        )
        == 1
    )
    assert {result.state for result in outcomes[0]} == {"finished", "pruned", "diverged"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("divergent_count", "expected_finished"), [(10, [10, 11, 12]), (14, [14, 15]), (40, [])])
def test_halving_trains_the_next_best_if_all_survivors_diverge(seed, divergent_count, expected_finished):
    sweep = make_sweep(40, halving=True)  # 10 pass epoch 3, and 3 pass epoch 12
    ranks = {proposal.id: rank for rank, proposal in enumerate(sweep.proposals)}

    def generate_score_or_divergence(key, epoch):
        rank = ranks[key.candidate_id]
        return None if rank < divergent_count and epoch == 5 + rank % 3 * 7 else epoch - rank

    fits = simulate_sweep(sweep, random.Random(seed), generate_score_or_divergence)
    assert sorted(ranks[key.candidate_id] for key, fit in fits.items() if fit.state == "finished") == expected_finished


def test_default_halving_trains_at_most_a_quarter_of_all_epochs():
    fits = simulate_sweep(make_sweep(100, halving=True), random.Random(0))
    assert sum(fit.epoch for fit in fits.values()) <= 0.25 * 100 * 27


def test_halving_promotes_candidates_that_outstanding_results_cannot_displace():
    sweep = make_sweep(12, halving={"min_epochs": 3, "factor": 3})
    assert compute_rungs(sweep.metadata.spec) == [3, 9]
    fits = {
        FitKey(proposal.id, 0): Fit(proposal.id, 0, 0, "pending", 3, [ScoreRecord(3, -index, 0)])
        for index, proposal in enumerate(sweep.proposals)
    }
    for running_proposal in sweep.proposals[-2:]:
        fits[FitKey(running_proposal.id, 0)] = Fit(running_proposal.id, 0, 0, "running")
    plan = plan_training(sweep.metadata, sweep.proposals, fits)
    assert [(task.key.candidate_id, task.epoch, task.target_epoch) for task in plan.tasks] == [
        (proposal.id, 3, 9) for proposal in sweep.proposals[:2]
    ]
    assert len(plan.pruned_keys) == 6


def test_finalists_are_ranked_by_fresh_seeds_only():
    sweep = make_sweep(6, finalists=2, replicates=3)
    overestimated_id, best_id = (proposal.id for proposal in sweep.proposals[:2])
    first_seed_scores, fresh_seed_scores = {overestimated_id: 0.99, best_id: 0.9}, {overestimated_id: 0.3, best_id: 0.4}
    fits = simulate_sweep(
        sweep,
        random.Random(0),
        lambda key, _: (
            fresh_seed_scores[key.candidate_id] if key.replicate else first_seed_scores.get(key.candidate_id, 0.5)
        ),
    )
    assert len(fits) == 6 + 2 * 2
    candidate_results = rank_candidates(sweep.metadata, sweep.proposals, fits)
    assert [(result.id, result.score) for result in candidate_results[:2]] == [(best_id, 0.4), (overestimated_id, 0.3)]


def test_ranking_breaks_ties_by_loss_and_then_by_id():
    sweep = make_sweep(3)
    first_id, second_id, third_id = sorted(proposal.id for proposal in sweep.proposals)
    fits = {
        FitKey(candidate_id, 0): Fit(candidate_id, 0, 0, "finished", 27, [ScoreRecord(1, 0.9, loss)])
        for candidate_id, loss in ((third_id, 1), (second_id, 2), (first_id, 2))
    }
    for proposals in (sweep.proposals, sweep.proposals[::-1]):
        assert [result.id for result in rank_candidates(sweep.metadata, proposals, fits)] == [
            third_id,
            first_id,
            second_id,
        ]


def build_packs(space, idle_worker_count, on_gpu=False, **settings):
    sweep = prepare_test_sweep({"data": "digits", "sweep": space, **settings})
    packer, packs = Packer(sweep.metadata), []
    packer.set_tasks(plan_training(sweep.metadata, sweep.proposals, {}).tasks)
    while pack := packer.pop_pack(max(1, idle_worker_count - len(packs)), on_gpu):
        packs.append(pack)
    assert sorted(task.key.candidate_id for pack in packs for task in pack.tasks) == sorted(
        proposal.id for proposal in sweep.proposals
    )
    return packs


def list_stacks(packs):
    """Return the tasks of each stack."""
    stacks = {}
    for index, pack in enumerate(packs):
        for group in pack.task_groups:
            stacks.setdefault((index, group.stack_index), []).extend(group.tasks)
    return list(stacks.values())


@pytest.mark.parametrize(("on_gpu", "expected_sizes"), [(True, [20] * 4), (False, [80])])
def test_packer_stacks_by_shape_and_keeps_nested_bags_together(on_gpu, expected_sizes):
    packs = build_packs({"hidden": [[8], [9]], "batch_size": [8, 16], "lambda": [0, 1], "bags": [3, 5, 10]}, 1, on_gpu)
    assert [pack.member_count for pack in packs] == expected_sizes
    shapes = [{(task.params["hidden"][0], task.params["batch_size"]) for task in tasks} for tasks in list_stacks(packs)]
    assert list(map(len, shapes)) == [1] * 4


@pytest.mark.parametrize(("schedule", "expected_count"), [("constant", 1), ("cosine", 2)])
def test_epoch_counts_share_a_network_only_under_a_constant_schedule(schedule, expected_count):
    (pack,) = build_packs({"epochs": [2, 4], "schedule": [schedule]}, 1)
    assert pack.member_count == expected_count


def test_packer_balances_mixed_shapes_by_their_cost():
    packs = build_packs({"hidden": [[8], [32], [128]], "lambda": list(range(10))}, 2)
    unit_counts = [sum(task.params["hidden"][0] for task in pack.tasks) for pack in packs]
    assert unit_counts == pytest.approx([840, 840], rel=0.15)


@pytest.mark.parametrize("idle_worker_count", [1, 2, 3, 16])
def test_packer_balances_packs_across_idle_workers(idle_worker_count):
    sizes = [pack.member_count for pack in build_packs({"lambda": list(range(48))}, idle_worker_count)]
    assert len(sizes) == idle_worker_count
    assert max(sizes) - min(sizes) <= 1


def test_packer_puts_wide_networks_in_separate_packs():
    assert {pack.member_count for pack in build_packs({"hidden": [[1500, 1500]], "lambda": [0, 1, 2]}, 1)} == {1}


def test_optimizer_moments_and_folds_reduce_stack_size():
    def get_max_stack_size(settings=None, **params):
        space = {"hidden": [[256, 256]], "lambda": list(range(84))} | {name: [value] for name, value in params.items()}
        return max(map(len, list_stacks(build_packs(space, 1, **settings or {}))))

    sizes = [get_max_stack_size(), get_max_stack_size(momentum=0.9), get_max_stack_size(optimizer="adam")]
    assert [*sizes, get_max_stack_size({"folds": 5})] == [7, 3, 2, 1]
