"""Errors for addresses that are malformed, unreachable or not a compatible cluster."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sweeper.engine.jobs_api import JobsClient
from sweeper.errors import InputError, SweeperError
from tests.cluster.cluster_user import ClusterUser


@contextmanager
def serve_response(status, body):
    """Yield the address of a loopback server that answers one GET request with `status` and `body`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"


def test_unreachable_address_prints_one_line(tmp_path):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        stderr = ClusterUser(tmp_path, address, "token")("list", expected_exit_code=1).stderr
    assert stderr == f"cannot reach a cluster at {address}: Connection refused\n"


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, b'{"ray_version": "2.9.0"}', "runs Ray 2.9.0, and sweeper uses"),
        (200, b"<html>", "not as Ray's job server"),
        (404, b"", "not as Ray's job server"),
        (502, b"upstream\nis down", "answered 502: is down"),
    ],
)
def test_incompatible_server_is_reported(status, body, cause):
    with serve_response(status, body) as address, pytest.raises(SweeperError, match=cause):
        JobsClient(address)


@pytest.mark.parametrize("address", ["", "ray://127.0.0.1:1", "127.0.0.1:port", "http://me:secret@127.0.0.1:1"])
def test_malformed_address_raises_input_error_without_password(address):
    with pytest.raises(InputError, match="--address") as error_info:
        JobsClient(address)
    assert "secret" not in str(error_info.value)
