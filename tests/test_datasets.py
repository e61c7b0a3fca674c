import gzip
import hashlib
import io
import os
import pickle
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torchvision

from epsball import EpsballError, Threat
from epsball_plugins.datasets import download
from epsball_plugins.datasets.cifar10 import CIFAR10
from epsball_plugins.datasets.cifar100 import CIFAR100
from epsball_plugins.datasets.mnist import MNIST, FashionMNIST

RANDOM = np.random.default_rng(0)
LABELS = np.arange(10)
DIGITS = RANDOM.integers(256, size=(10, 28, 28, 1), dtype=np.uint8)
PHOTOS = RANDOM.integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
IDX = {
    "t10k-images-idx3-ubyte": np.array([2051, 10, 28, 28], ">i4").tobytes() + DIGITS.tobytes(),
    "t10k-labels-idx1-ubyte": np.array([2049, 10], ">i4").tobytes() + bytes(range(10)),
}
PACKED = {f"{name}.gz": gzip.compress(content) for name, content in IDX.items()}


def batch(rows, order="C", labels=b"labels"):
    planes = PHOTOS[rows].transpose(0, 3, 1, 2).reshape(-1, 3072).copy(order)
    return pickle.dumps({b"data": planes, labels: LABELS[rows].tolist()}, protocol=4)


BATCHES = {"cifar-10-batches-py/test_batch": batch(slice(None), "F")} | {
    f"cifar-10-batches-py/data_batch_{i + 1}": batch(slice(2 * i, 2 * i + 2)) for i in range(5)
}


FINE = {"cifar-100-python/test": batch(slice(None), labels=b"fine_labels")}


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name in sorted(files, reverse=True):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            tar.addfile(member, io.BytesIO(files[name]))
    return content.getvalue()


def npz(images=PHOTOS, labels=LABELS):
    content = io.BytesIO()
    np.savez(content, images=images, labels=labels)
    return content.getvalue()


SERVED = PACKED | {
    "cifar-10-python.tar.gz": archive(BATCHES),
    "cifar-100-python.tar.gz": archive(FINE),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty data folder, with the ten images above standing for each whole data set."""
    monkeypatch.setenv("EPSBALL_DATA_DIR", str(tmp_path))
    for dataset, images in ((MNIST, DIGITS), (CIFAR10, PHOTOS)):
        pair = tuple(hashlib.sha256(b).hexdigest() for b in (images.tobytes(), bytes(range(10))))
        monkeypatch.setattr(dataset, "digests", {"train": pair, "test": pair})
    return tmp_path


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A loopback host that replaces torchvision's addresses. Its `spoil` changes what it sends."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests += 1
            content = host.spoil(SERVED[self.path[1:]])
            self.send_response(200)
            self.send_header("Content-Length", str(host.length or len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    host = HTTPServer(("127.0.0.1", 0), Handler)
    host.spoil, host.length, host.requests = bytes, None, 0
    url = f"http://127.0.0.1:{host.server_port}/"
    md5 = {name: hashlib.md5(content).hexdigest() for name, content in SERVED.items()}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sets = torchvision.datasets
    for source in (sets.MNIST, sets.FashionMNIST):
        monkeypatch.setattr(source, "mirrors", [url])
        monkeypatch.setattr(source, "resources", [(name, md5[name]) for name in PACKED])
    for source in (sets.CIFAR10, sets.CIFAR100):
        monkeypatch.setattr(source, "url", url + source.filename)
        monkeypatch.setattr(source, "tgz_md5", md5[source.filename])
    fine = hashlib.md5(*FINE.values()).hexdigest()
    monkeypatch.setattr(sets.CIFAR100, "test_list", [["test", fine]])
    threading.Thread(target=host.serve_forever, args=(0.01,)).start()
    yield host
    host.shutdown()
    host.server_close()


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_the_tracks():
    assert MNIST.threats[:2] == (Threat("Linf", 0.3), Threat("L2", 2))
    assert CIFAR10.threats[:2] == (Threat("Linf", 8 / 255), Threat("L2", 0.5))


@pytest.mark.parametrize(
    ("dataset", "shape", "first"),
    [(MNIST, (1000, 28, 28, 1), [7, 2, 1, 0, 4]), (CIFAR10, (200, 32, 32, 3), [3, 8, 8, 0, 6])],
)
def test_a_sample_serves_only_the_runs_that_it_can_hold(dataset, shape, first, server):
    images, labels = dataset().load("test", shape[0])
    assert images.shape == shape and labels[:5].tolist() == first and not server.requests
    for n in (shape[0] + 1, None):
        assert len(dataset().load("test", n)[0]) == 10


@pytest.mark.parametrize(
    ("dataset", "split", "files"),
    [
        (MNIST, "test", {f"MNIST/raw/{name}": content for name, content in IDX.items()}),
        (MNIST, "test", {f"MNIST/raw/{name}": content for name, content in PACKED.items()}),
        (CIFAR10, "test", BATCHES),
        (CIFAR10, "train", BATCHES),
        (CIFAR10, "train", {"cifar-10-python.tar.gz": SERVED["cifar-10-python.tar.gz"]}),
        (CIFAR10, "train", {"cifar10/train.npz": npz()}),
    ],
)
def test_every_layout_is_read_and_left_as_it_is(folder, server, dataset, split, files):
    lay_out(folder, files)
    images, labels = dataset().load(split, None if split == "test" else 5)
    assert np.array_equal(images, DIGITS if dataset is MNIST else PHOTOS)
    assert np.array_equal(labels, LABELS)
    assert len(files_in(folder)) == len(files) and not server.requests


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(images=PHOTOS[::-1]), "does not match its checksum"),
        (npz(labels=LABELS[::-1]), "does not match its checksum"),
        (npz()[:999], "cannot be read"),
    ],
    ids=["images", "labels", "truncated"],
)
def test_wrong_contents_are_refused(folder, content, message):
    lay_out(folder, {"cifar10/test.npz": content})
    with pytest.raises(EpsballError, match=message):
        CIFAR10().load("test", None)


@pytest.mark.parametrize(
    ("dataset", "files"),
    [
        (CIFAR100, {name: content + b"." for name, content in FINE.items()}),
        (FashionMNIST, {f"FashionMNIST/raw/{name}": gzip.compress(b"other") for name in PACKED}),
    ],
)
def test_files_are_held_to_torchvisions_digests(folder, dataset, files):
    lay_out(folder / "elsewhere", files)
    with pytest.raises(EpsballError, match="elsewhere does not match its checksum"):
        dataset(root=folder / "elsewhere").load("test", 5)


def test_a_pickled_batch_runs_no_code(folder):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    lay_out(folder, {"cifar-10-batches-py/test_batch": pickle.dumps({b"data": Payload()})})
    with pytest.raises(EpsballError, match="cannot be read"):
        CIFAR10().load("test", None)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("dataset", [MNIST, FashionMNIST, CIFAR10, CIFAR100])
def test_a_download_is_quiet_and_happens_once(dataset, server, capfd):
    assert np.array_equal(dataset().load("test", None)[1], LABELS)
    requests = server.requests
    dataset().load("test", None)
    assert 0 < requests == server.requests
    assert capfd.readouterr().out == ""


def test_the_default_folder_is_the_users_cache(folder, monkeypatch):
    monkeypatch.delenv("EPSBALL_DATA_DIR")
    monkeypatch.setattr("epsball_plugins.datasets.stored.user_cache_path", folder.joinpath)
    MNIST().load("test", None)
    assert files_in(folder / "epsball") == sorted(PACKED)


@pytest.mark.parametrize("dataset", [MNIST, CIFAR10])
@pytest.mark.parametrize(
    ("spoil", "length"),
    [(lambda _: b"<html>Sign in</html>", None), (lambda whole: whole[: len(whole) // 2], 10**6)],
    ids=["html", "half"],
)
def test_a_bad_download_is_a_checksum_error_and_is_not_kept(dataset, spoil, length, folder, server):
    server.spoil, server.length = spoil, length
    with pytest.raises(EpsballError, match="does not match its checksum"):
        dataset().load("test", None)
    assert not files_in(folder)


def test_a_silent_host_gives_a_quick_error_that_says_how_to_go_on(folder, server, monkeypatch):
    server.shutdown()
    monkeypatch.setattr(download, "TIMEOUT", 0.05)
    with pytest.raises(EpsballError, match=r"download failed.*EPSBALL_DATA_DIR.*-n 1000"):
        MNIST().load("test", None)
    assert not files_in(folder) and socket.getdefaulttimeout() is None


def test_a_folder_that_cannot_be_written_is_named(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("EPSBALL_DATA_DIR", str(folder / "file"))
    with pytest.raises(EpsballError, match="cannot be downloaded there"):
        MNIST().load("test", None)
