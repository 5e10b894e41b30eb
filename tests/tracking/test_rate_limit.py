"""Synchronization through a proxy that rejects requests with status 429."""

import os
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from sweeper.store.workspace import Workspace
from sweeper.tracking.error_messages import describe_error
from sweeper.tracking.mlflow_internals import http_client
from sweeper.tracking.sinks.bulk import BulkSink
from sweeper.tracking.sinks.factory import open_sink
from sweeper.tracking.sync_process import SyncProcess
from tests.support import run_inline
from tests.tracking.proxies import RejectingProxy
from tests.tracking.support import assert_synchronized, get_summary_run, run_and_synchronize, search_runs


@pytest.fixture
def delays(monkeypatch):
    """The nonzero delays of the retries, on a simulated clock."""
    recorded_delays = []
    clock = SimpleNamespace(
        monotonic=lambda: sum(recorded_delays), sleep=lambda delay: delay and recorded_delays.append(delay)
    )
    monkeypatch.setattr(http_client, "time", clock)
    monkeypatch.setattr(http_client, "_retry_time_by_host", {})
    return recorded_delays


@pytest.mark.parametrize("client", ["rest_client", "bulk_client"], indirect=True)
def test_every_run_arrives_once_when_each_request_is_first_rejected(client, sweep, tmp_path, delays):
    with RejectingProxy(client.tracking_uri, lambda index: index % 2 == 0, retry_after=7) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        results = run_and_synchronize(sweep, tmp_path)
    os.environ["MLFLOW_TRACKING_URI"] = client.tracking_uri
    assert delays == [7] * (len(proxy.request_times) // 2)
    assert_synchronized(client, results)
    assert len(search_runs(client, results.name)) == 5
    report_path = client.download_artifacts(get_summary_run(client, results.name).info.run_id, "report.html")
    assert Path(report_path).read_text().rstrip().endswith("</html>")


@pytest.mark.parametrize(
    ("retry_after", "expected_delays"),
    [(None, [0.25, 0.5, 1]), ("soon", [0.25, 0.5, 1]), (0, [0.25, 0.5, 1]), (2, [2, 2, 2])],
)
def test_retry_delay_is_retry_after_or_exponential(bulk_server, tmp_path, delays, retry_after, expected_delays):
    with RejectingProxy(bulk_server, lambda index: index < 3, retry_after) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        assert isinstance(open_sink(Workspace(tmp_path)), BulkSink)
    assert delays == expected_delays


def test_retry_after_can_be_http_date(bulk_server, tmp_path, delays):
    with RejectingProxy(bulk_server, lambda index: index == 0, formatdate(time.time() + 60, usegmt=True)) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        open_sink(Workspace(tmp_path))
    assert delays == [pytest.approx(50, abs=10)]


@pytest.mark.parametrize(
    ("status", "retry_after", "max_seconds", "max_request_count"),
    [(429, 1, 20, 20), (429, None, 20, 10), (429, 3600, 0, 1), (503, 30, 0, 2)],
)
def test_server_that_rejects_everything_fails_soon(
    server, tmp_path, delays, status, retry_after, max_seconds, max_request_count
):
    with RejectingProxy(server, lambda _: True, retry_after, status) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        with pytest.raises(Exception, match=str(status)) as error_info:
            open_sink(Workspace(tmp_path))
    assert str(status) in describe_error(error_info.value)
    assert sum(delays) <= max_seconds
    assert len(proxy.request_times) <= max_request_count


def test_transient_server_error_does_not_disable_bulk_writes(bulk_server, tmp_path):
    with RejectingProxy(bulk_server, lambda index: index == 0, status=502) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        assert isinstance(open_sink(Workspace(tmp_path)), BulkSink)


@pytest.mark.slow
def test_worker_writes_sixty_runs_at_three_requests_per_second(rest_client, server, sweep, tmp_path):
    results = run_inline(sweep | {"sweep": {"learning_rate": [index / 100 for index in range(1, 61)]}}, tmp_path)
    accepted_times = []

    def exceeds_rate_limit(_):
        if len(accepted_times) >= 3 and time.monotonic() - accepted_times[-3] < 1:
            return True
        accepted_times.append(time.monotonic())
        return False

    with RejectingProxy(server, exceeds_rate_limit, retry_after=1) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        assert SyncProcess(results.directory).wait() is None
    assert_synchronized(rest_client, results)
    assert len(search_runs(rest_client, results.name)) == 61
