"""The contract that every sampler satisfies."""

import pytest

from sweeper.planning.samplers import create_sampler
from tests.support import prepare_test_sweep

SPACE = [
    {
        "learning_rate": {"min": 1e-4, "max": 1, "scale": "log"},
        "bags": {"min": 1, "max": 4},
        "hidden": [[4], [4, 4]],
    },
    {"optimizer": ["adam"], "keep_prob": {"min": 0.5, "max": 1}, "max_norm": [None, 2], "l1": [0.1, 0, 0.01]},
]


def run_search(
    method, candidate_count, space=SPACE, seed=0, compute_score=lambda params: -abs(params["learning_rate"] - 0.01)
):
    content = {
        "data": "circle",
        "seed": seed,
        "search": {"method": method, "candidates": candidate_count},
        "sweep": space,
    }
    sweep = prepare_test_sweep(content)
    sampler, proposals = create_sampler(sweep.metadata.spec, sweep.resolver, sweep.metadata.objective), []
    while len(proposals) < sweep.metadata.candidate_count:
        batch = sampler.propose_batch(proposals, [compute_score(proposal.params) for proposal in proposals])
        if not batch:
            break
        proposals += batch
    return proposals


@pytest.mark.parametrize("method", ["random", "tpe"])
class TestSamplerContract:
    def test_proposals_are_seeded_and_extended_by_a_larger_count(self, method):
        assert run_search(method, 16) == run_search(method, 24)[:16]
        assert run_search(method, 8) != run_search(method, 8, seed=1)

    def test_candidates_are_distinct_and_within_their_block(self, method):
        proposals = run_search(method, 32)
        assert len({proposal.id for proposal in proposals}) == 32
        assert {proposal.params["optimizer"] for proposal in proposals} == {"sgd", "adam"}
        for params in (proposal.params for proposal in proposals):
            if params["optimizer"] == "adam":
                assert params["bags"] == 1
                assert 0.5 <= params["keep_prob"] <= 1
                assert params["l1"] in (0, 0.01, 0.1)
            else:
                assert params["keep_prob"] == 1
                assert 1e-4 <= params["learning_rate"] <= 1
                assert params["bags"] in (1, 2, 3, 4)

    def test_search_ends_when_the_space_is_exhausted(self, method):
        assert len(run_search(method, 50, {"lambda": [0, 1, 2], "bags": {"min": 1, "max": 4}})) == 12

    def test_range_with_integer_bounds_yields_floats(self, method):
        assert all(
            0 < proposal.params["momentum"] < 1
            for proposal in run_search(method, 8, {"momentum": {"min": 0, "max": 1}})
        )


def test_log_range_is_sampled_log_uniformly():
    rates = [proposal.params["learning_rate"] for proposal in run_search("random", 1000, SPACE[0])]
    assert sum(rate < 0.01 for rate in rates) == pytest.approx(500, abs=50)


def test_tpe_concentrates_on_high_scores_and_avoids_divergence():
    def compute_score(params):
        return None if params["momentum"] > 0.8 else -abs(params["momentum"] - 0.3)

    final_proposals = run_search("tpe", 40, {"momentum": {"min": 0, "max": 1}}, compute_score=compute_score)[24:]
    assert sum(abs(proposal.params["momentum"] - 0.3) < 0.15 for proposal in final_proposals) >= 9
