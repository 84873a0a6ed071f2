import functools
import hashlib
import http.server
import io
import pickle
import socket
import tarfile
import threading

import numpy as np
import pytest

from experiments.data import cifar10, download

RNG = np.random.default_rng(0)
PIXELS, LABELS = (
    RNG.integers(256, size=(120, 32, 32, 3), dtype=np.uint8),
    RNG.integers(10, size=120),
)


def binary(planes, labels):
    return ".bin", np.column_stack([labels, planes]).astype(np.uint8).tobytes()


def pickled(planes, labels):
    return "", pickle.dumps({"data": planes, "labels": labels.tolist()}, protocol=4)


def archive(path, encode):
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(120, -1)
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    with tarfile.open(path, "w:gz") as file:
        for index in (3, 5, 0, 1, 4, 2):
            suffix, content = encode(planes[20 * index :][:20], LABELS[20 * index :][:20])
            member = tarfile.TarInfo(f"cifar-10-batches/{names[index]}{suffix}")
            member.size = len(content)
            file.addfile(member, io.BytesIO(content))
    return path


def npz(path, order=np.s_[:100]):
    np.savez(
        path,
        x_train=PIXELS[order],
        y_train=LABELS[order],
        x_test=PIXELS[100:],
        y_test=LABELS[100:, None],
    )
    return path


def assert_same(a, b):
    for part in ("train", "benign", "tuning", "reporting"):
        np.testing.assert_equal(tuple(getattr(a, part)), tuple(getattr(b, part)))


@pytest.mark.parametrize("encode", [binary, pickled])
def test_the_official_archives_match_the_npz(tmp_path, encode):
    splits = cifar10.load(archive(tmp_path / "c.tar.gz", encode), tmp_path)
    assert_same(splits, cifar10.load(npz(tmp_path / "c.npz"), tmp_path))
    np.testing.assert_allclose(255 * splits.reporting.x[-1], PIXELS[-1], atol=1e-4)


def test_the_held_out_images_do_not_depend_on_the_files_order(tmp_path):
    first = cifar10.load(npz(tmp_path / "a.npz"), tmp_path)
    second = cifar10.load(npz(tmp_path / "b.npz", RNG.permutation(100)), tmp_path)
    np.testing.assert_equal(tuple(first.benign), tuple(second.benign))
    assert not {x.tobytes() for x in first.benign.x} & {x.tobytes() for x in second.train.x}


def test_an_archive_cannot_run_code(tmp_path):
    path = archive(tmp_path / "c.tar.gz", lambda *_: ("", pickle.dumps(print)))
    with pytest.raises(ValueError, match=r"builtins\.print"):
        cifar10.load(path, tmp_path)


def source_at(port, content):
    return download.Source(
        f"http://127.0.0.1:{port}/c.tar.gz", len(content), hashlib.sha256(content).hexdigest()
    )


def test_the_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    content = archive(tmp_path / "c.tar.gz", binary).read_bytes()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(ValueError, match="Checksum"):
            download.download(source_at(server.server_port, b"other"), tmp_path / "bad")
        monkeypatch.setattr(cifar10, "SOURCE", source_at(server.server_port, content))
        fetched = cifar10.load(None, tmp_path / "downloads")
        server.shutdown()
    assert_same(fetched, cifar10.load(npz(tmp_path / "c.npz"), tmp_path))
    assert_same(fetched, cifar10.load(None, tmp_path / "downloads"))


@pytest.mark.parametrize("listening", [False, True])
def test_a_dead_or_silent_server_ends_in_advice(tmp_path, monkeypatch, listening):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_PATIENCE_SECONDS", 0.5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        with pytest.raises(ValueError, match="--data PATH"):
            download.download(source_at(server.getsockname()[1], b""), tmp_path)
