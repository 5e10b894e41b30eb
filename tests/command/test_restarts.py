"""Halving, interruptions and `search.target` for a process without a checkpoint."""

import time

from tests.command.scripts import read_curve, run_script, write_script
from tests.support import InlineRunner

NONDETERMINISTIC_SCRIPT = """
    count_file="$COUNT_DIRECTORY/$SWEEPER_PARAM_x"
    echo >> "$count_file"
    run=$(wc -l < "$count_file")
    for epoch in 1 2 3 4 5 6 7 8 9; do
        echo "run=$run loss=$((100 * run + 10 * SWEEPER_PARAM_x - epoch))"
        sleep "${DELAY:-0}"
    done
"""


def count_runs(directory):
    return {int(path.name): len(path.read_text()) for path in directory.iterdir()}


def test_promoted_command_restarts_and_its_curve_has_one_run(tmp_path, tmp_path_factory, monkeypatch):
    """Each restart scores worse than every first run, which must not revoke a promotion."""
    monkeypatch.setenv("COUNT_DIRECTORY", str(count_directory := tmp_path_factory.mktemp("counts")))
    settings = {"sweep": {"x": list(range(9))}, "halving": {"min_epochs": 1, "factor": 3}}
    results = run_script(tmp_path, NONDETERMINISTIC_SCRIPT, "train.sh", **settings)
    expected_counts = {0: 3, 1: 2, 2: 2} | dict.fromkeys(range(3, 9), 1)
    assert count_runs(count_directory) == expected_counts
    for candidate in results.candidates:
        run_count, curve = expected_counts[candidate.params["x"]], read_curve(results, candidate)
        assert [point["run"] for point in curve] == [run_count] * {1: 1, 2: 3, 3: 9}[run_count]
        assert candidate.score == min(point["loss"] for point in curve)
        assert candidate.state == ("finished" if run_count == 3 else "pruned")

    run_script(tmp_path, NONDETERMINISTIC_SCRIPT, "train.sh", **settings)
    assert count_runs(count_directory) == expected_counts
    results = run_script(tmp_path, NONDETERMINISTIC_SCRIPT, "train.sh", sweep=settings["sweep"])
    assert {(candidate.state, candidate.trained_epochs) for candidate in results.candidates} == {("finished", 9)}


def test_rung_at_the_last_epoch_lets_the_command_exit(tmp_path):
    settings = {"fixed": {"epochs": 2}, "sweep": {"x": [1, 2]}, "halving": {"rungs": [2]}}
    results = run_script(tmp_path, "echo loss=2; echo loss=1; sleep 0.3", "train.sh", **settings)
    assert {candidate.state for candidate in results.candidates} == {"finished"}


def test_interrupted_curve_is_kept_until_a_new_run_replaces_it(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("COUNT_DIRECTORY", str(tmp_path_factory.mktemp("counts")))
    write_script(tmp_path, NONDETERMINISTIC_SCRIPT, "train.sh")
    content = {"command": "sh train.sh", "metric": "loss", "goal": "min", "fixed": {"x": 0}}
    curves = []
    for delay in ("0.6", "600"):
        monkeypatch.setenv("DELAY", delay)
        runner = InlineRunner(content, tmp_path)
        runner.worker.assign_job(runner.dispatcher.acquire_job("job", 1, False))
        runner.dispatcher.record_report("job", runner.worker.run_until_report())
        curves.append(runner.journal.read_curve(*runner.sweep_state.fits))
        runner.close_worker()
        runner.journal.close()
    assert 1 < len(curves[0]) < 9
    assert curves[1] == curves[0]
    monkeypatch.setenv("DELAY", "0")
    results = InlineRunner(content, tmp_path).finish_sweep()
    assert [point["run"] for point in read_curve(results)] == [3] * 9
    assert results.best.score == 291


def test_no_candidate_starts_after_the_target_is_reached(tmp_path):
    source, sweep = 'sleep 1.1; echo "loss=$SWEEPER_PARAM_x"', {"x": [5, 1, 4, 3]}
    results = run_script(tmp_path, source, "train.sh", sweep=sweep, search={"target": 2})
    states = {candidate.params["x"]: candidate.state for candidate in results.candidates}
    assert states == {5: "finished", 1: "finished", 4: "pruned", 3: "pruned"}
    assert results.is_successful
    assert results.to_json()
    start_time = time.monotonic()
    run_script(tmp_path, source, "train.sh", sweep=sweep, search={"target": 2})
    assert time.monotonic() - start_time < 1


def test_target_ends_tpe_and_finalists_still_train(tmp_path):
    settings = {"sweep": {"x": {"min": 0, "max": 1}}, "search": {"method": "tpe", "candidates": 50, "target": 2}}
    results = run_script(tmp_path, 'echo "loss=$SWEEPER_PARAM_x"', "train.sh", finalists=1, **settings)
    assert (len(results.candidates), len(results.best.scores), results.state) == (8, 4, "finished")
