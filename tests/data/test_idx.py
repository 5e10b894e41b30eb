import gzip
import hashlib
import struct
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.prediction_input import read_prediction_input
from sweeper.data.readers import idx, mnist
from sweeper.data.source import Source
from sweeper.errors import InputError, SweeperError


def serialize_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


IMAGES = np.arange(12 * 6).reshape(12, 2, 3)
FILES = dict(zip(mnist.CHECKSUMS, map(serialize_idx, [IMAGES, np.arange(12) % 2] * 2), strict=True))
COMPRESSED_FILES = {name: gzip.compress(content) for name, content in FILES.items()}
TRAIN_IMAGES = "train-images-idx3-ubyte"


@pytest.fixture
def directory(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        failure_mode = None
        request_count = 0

        def do_GET(self):
            Handler.request_count += 1
            body = COMPRESSED_FILES[self.path[1:].removesuffix(".gz")]
            self.send_response(404 if self.failure_mode == "missing" else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write({"truncated": body[:10], "altered": body[::-1]}.get(self.failure_mode, body))

        def log_message(self, *_):
            pass

    checksums = {
        name: tuple(hashlib.md5(files[name]).hexdigest() for files in (COMPRESSED_FILES, FILES)) for name in FILES
    }
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(mnist, "URL", f"http://127.0.0.1:{http.server_port}/")
        monkeypatch.setattr(mnist, "CHECKSUMS", checksums)
        monkeypatch.setenv("SWEEPER_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield Handler
        http.shutdown()


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_directory_keeps_row_order_and_validates_on_last_sixth(directory, prefix):
    dataset = load_dataset(Source(f"{prefix}{directory}"), 3)
    assert dataset.input_shape == (1, 2, 3)
    assert np.allclose(dataset.train.x * 255, IMAGES[:10].reshape(10, 6))
    assert (len(dataset.validation.y), len(dataset.test.y)) == (2, 12)
    assert np.array_equal(idx.read_array(str(directory / TRAIN_IMAGES)), IMAGES)
    assert np.array_equal(
        read_prediction_input(str(directory / TRAIN_IMAGES), dataset.encoding).x[:10], dataset.train.x
    )


def test_missing_file_error_names_file(directory):
    (directory / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="t10k-labels-idx1-ubyte"):
        load_dataset(Source(str(directory)), 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILES[TRAIN_IMAGES][:-1], "shorter"),
        (FILES[TRAIN_IMAGES] + b"0", "longer"),
        (serialize_idx(IMAGES[:5]), "labels 12 images"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28), "limit"),
        (b"<html>", "not an IDX file"),
    ],
)
def test_malformed_file_error_names_cause(directory, content, message):
    (directory / TRAIN_IMAGES).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset(Source(str(directory)), 0)


@settings(derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(FILES)), st.booleans(), st.integers(0, 40), st.binary(max_size=4), st.integers(0, 4))
def test_corrupted_file_gives_data_or_input_error(directory, name, is_compressed, offset, inserted, removed_count):
    content = (COMPRESSED_FILES if is_compressed else FILES)[name]
    (directory / name).unlink()
    corrupt_path = directory / (f"{name}.gz" if is_compressed else name)
    corrupt_path.write_bytes(content[:offset] + inserted + content[offset + removed_count :])
    with suppress(InputError):
        load_dataset(Source(str(directory)), 0)
    corrupt_path.unlink()
    (directory / name).write_bytes(FILES[name])


def test_mnist_is_downloaded_once_with_progress_bar(server, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert load_dataset(Source("mnist"), 0).fingerprint == load_dataset(Source("mnist"), 0).fingerprint
    assert server.request_count == 4
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("failure_mode", ["truncated", "altered", "missing"])
def test_failed_download_leaves_no_file_and_retry_succeeds(server, tmp_path, failure_mode):
    server.failure_mode = failure_mode
    with pytest.raises(SweeperError, match=f"downloading .*{TRAIN_IMAGES}") as failure:
        load_dataset(Source("mnist"), 0)
    assert failure.value.exit_code == 1
    assert not list((tmp_path / "mnist").iterdir())
    server.failure_mode = None
    assert len(load_dataset(Source("mnist"), 0).train.y) == 10


def test_only_corrupt_file_is_downloaded_again(server, tmp_path):
    (tmp_path / "mnist").mkdir()
    for name, content in FILES.items():
        (tmp_path / "mnist" / f"{name}.gz").write_bytes(gzip.compress(content, 1, mtime=1))
    (tmp_path / "mnist" / f"{TRAIN_IMAGES}.gz").write_bytes(b"corrupt")
    load_dataset(Source("mnist"), 0)
    assert server.request_count == 1


def test_real_mnist_has_published_split(find_real_data):
    find_real_data("mnist")
    dataset = load_dataset(Source("mnist"), 0)
    assert [len(rows.y) for rows in (dataset.train, dataset.validation, dataset.test)] == [
        50_000,
        10_000,
        10_000,
    ]
    assert dataset.train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert (dataset.input_shape, dataset.train.x.min(), dataset.train.x.max()) == ((1, 28, 28), 0, 1)
