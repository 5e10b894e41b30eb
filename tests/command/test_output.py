"""How a command's output and exit code become a curve and a state."""

import math

import pytest

from sweeper.command.output_parsing import MAX_LINE_BYTES, LineSplitter, parse_metrics
from sweeper.command.process import MAX_LOGGED_CHARACTERS
from tests.command.scripts import read_curve, run_script


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss=0.5", {"loss": 0.5}),
        ("[1] Epoch 3/10: loss = -1e-3, val/acc=93%", {"loss": -0.001, "val/acc": 93}),
        ("loss=0.5,top1=2.", {"loss": 0.5, "top1": 2}),
        ('{"loss": 1, "val": {"f1": 0.5}, "tag": "a", "is_best": true, "x": null}', {"loss": 1, "val.f1": 0.5}),
        ("rate=1 decay=2", {"rate": 1, "decay": 2}),
        ("Namespace(rate=1, decay=2)", {}),
        ("loss=0,5", {}),
        ("loss=1.2.3 loss=12:30 loss=5k loss=name", {}),
        ("{not json", {}),
        ('{"a":' * 100_000, {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_line_is_parsed(line, expected):
    assert parse_metrics(line, "loss") == expected


@pytest.mark.parametrize("line", ["loss=nan", "loss=-nan", "loss=NA", '{"loss": NaN}', '{"loss": null}'])
def test_spellings_of_nan_are_parsed(line):
    assert math.isnan(parse_metrics(line, "loss")["loss"])


def test_line_splitter_handles_progress_bars_colors_and_endless_lines():
    splitter = LineSplitter()
    assert splitter.split_lines(b"1% loss=9\r2% loss=8\r\x1b[32mloss=\x1b[0m") == []
    assert splitter.split_lines(b"7\r\n\xff\n") == ["loss=7", "\ufffd"]
    assert splitter.split_lines(b"x" * 10 * MAX_LINE_BYTES) == []
    assert splitter.split_lines(b"") == ["x" * MAX_LINE_BYTES]


def test_metrics_on_separate_lines_join_their_epoch(tmp_path):
    source = """
        import sys
        print("rate=5")
        for epoch in (1, 2):
            print("loss=99", file=sys.stderr)
            print(f"before={epoch}\\nepoch={epoch} loss={1 / epoch}\\nafter={epoch}")
        print("test=7", end="")
    """
    results = run_script(tmp_path, source, fixed={"rate": 5, "epochs": 1})
    expected = [{"loss": 1, "before": 1, "after": 1}, {"loss": 0.5, "before": 2, "after": 2, "test": 7}]
    assert read_curve(results) == expected


def test_metric_after_a_reported_last_epoch_is_kept(tmp_path):
    results = run_script(tmp_path, "echo loss=1; sleep 2.5; echo test=7", "train.sh")
    assert read_curve(results) == [{"loss": 1, "test": 7}]


def test_large_and_binary_output_is_bounded_in_the_log(tmp_path, capfd):
    source = """
        import random, sys
        sys.stderr.buffer.write(random.Random(0).randbytes(5_000_000))
        sys.stdout.buffer.write(b"\\0" * 30_000_000 + b"\\n" + b"text\\n" * 200_000)
        print("loss=1")
    """
    assert run_script(tmp_path, source).best.score == 1
    log = capfd.readouterr().out
    assert len(log) < 1.5 * MAX_LOGGED_CHARACTERS
    assert "lines of output are omitted" in log
    assert "loss=1\n" in log


@pytest.mark.parametrize(
    ("source", "state", "message"),
    [
        ("echo loss=1; seq 1000; echo out of disk; exit 3", "failed", "1000\nthe command exited with code 3: out of"),
        ("echo loss=1; kill -SEGV $$", "failed", "the command received SIGSEGV"),
        ("echo accuracy=1", "failed", "printed no `loss=NUMBER`"),
        ("echo accuracy=1", "failed", "`metric` can be one of: accuracy"),
        ("echo loss=1; echo loss=nan; sleep 600", "diverged", "loss was nan at epoch 2"),
    ],
)
def test_failure_affects_only_its_candidate(tmp_path, source, state, message):
    source = f'if [ "$SWEEPER_PARAM_x" = 1 ]; then {source}; else echo loss=5; fi'
    winner, other = run_script(tmp_path, source, "train.sh", sweep={"x": [1, 2]}).candidates
    assert (winner.state, winner.score, other.state) == ("finished", 5, state)
    assert message in other.error
