"""The public data sets: downloads from a local server, each published format, and real copies."""

import dataclasses
import gzip
import hashlib
import io
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from sarto_core.data.datasets.catalogue import BENCHMARKS
from sarto_core.data.datasets.download import Remote, fetch
from sarto_core.data.datasets.loading import load_pool
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from tests.toys import settings

COLOUR = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
GREY = COLOUR[:, :28, :28, :1]
LABELS = [1, 0, 1]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.files`, a mapping of names to (content, headers)."""
    monkeypatch.setenv("SARTO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, headers = site.files.get(self.path[1:], (None, {}))
            self.send_response(404 if content is None else 302 if "Location" in headers else 200)
            for name, value in ({"Content-Length": len(content or b"")} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.files, site.url = {}, f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


def png(image):
    file = io.BytesIO()
    Image.fromarray(image.squeeze()).save(file, "png")
    return file.getvalue()


def idx_files():
    def idx(array):
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        return gzip.compress(header + array.tobytes())

    labels = np.array(LABELS, dtype=np.uint8)
    return [idx(GREY[:2, ..., 0]), idx(labels[:2]), idx(GREY[2:, ..., 0]), idx(labels[2:])]


def cifar_archive(coarse, batches, names_file):
    records = [
        coarse + bytes([y]) + x.transpose(2, 0, 1).tobytes()
        for x, y in zip(COLOUR, LABELS, strict=True)
    ]
    members = {
        batches[1]: records[2],
        batches[0]: b"".join(records[:2]),
        names_file: b"cat\ndog\n\n",
    }
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return [file.getvalue()]


def tiny_imagenet_archive():
    members = {
        "wnids.txt": "n2\nn1\n",
        "train/n1/images/n1_0.JPEG": png(COLOUR[1]),
        "train/n2/images/n2_0.JPEG": png(COLOUR[0]),
        "train/n2/n2_boxes.txt": "",
        "val/val_annotations.txt": "val_0.JPEG\tn2\t0\t0\t9\t9\n",
        "val/images/val_0.JPEG": png(COLOUR[2]),
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"tiny-imagenet-200/{name}", content)
    return [file.getvalue()]


def femnist_parquet():
    images = [{"bytes": png(image), "path": None} for image in GREY]
    file = io.BytesIO()
    table = pyarrow.table({"image": images, "character": LABELS, "writer_id": list("aab")})
    pyarrow.parquet.write_table(table, file)
    return [file.getvalue()]


@pytest.mark.parametrize(
    ("name", "contents", "images", "order"),
    [
        ("mnist", idx_files(), GREY, [0, 1, 2]),
        ("fashion_mnist", idx_files(), GREY, [0, 1, 2]),
        (
            "cifar10",
            cifar_archive(b"", ["data_batch_1.bin", "test_batch.bin"], "batches.meta.txt"),
            COLOUR,
            [0, 1, 2],
        ),
        (
            "cifar100",
            cifar_archive(b"\7", ["train.bin", "test.bin"], "fine_label_names.txt"),
            COLOUR,
            [0, 1, 2],
        ),
        ("tiny_imagenet", tiny_imagenet_archive(), COLOUR, [1, 0, 2]),
        ("femnist", femnist_parquet(), GREY, [0, 1, 2]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_published_format_is_downloaded_once_and_read(server, name, contents, images, order):
    remotes = []
    for remote, content in zip(BENCHMARKS[name].remotes, contents, strict=True):
        server.files[remote.name] = content, {}
        remotes.append(Remote(f"{server.url}/{remote.name}", hashlib.md5(content).hexdigest()))
    for _ in range(2):
        pool, _ = load_pool(name, dataclasses.replace(BENCHMARKS[name], remotes=remotes), None)
        assert (pool.images == images[order]).all()
        assert pool.labels.tolist() == [LABELS[row] for row in order]
        server.files.clear()


@pytest.mark.parametrize(
    ("served", "message"),
    [
        ((b"other", {}), "does not match its checksum"),
        ((None, {}), "HTTP 404"),
        ((b"da", {"Content-Length": 4}), "Cannot download"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_tried_again(server, tmp_path, served, message):
    remote = Remote(f"{server.url}/file", hashlib.md5(b"data").hexdigest())
    server.files["file"] = served
    with pytest.raises(UserError, match=f"{message}.*data.path"):
        fetch(remote, tmp_path / "into")
    assert not list((tmp_path / "into").iterdir())
    server.files["file"] = b"data", {}
    assert fetch(remote, tmp_path / "into").read_bytes() == b"data"


def test_a_hubs_stated_checksum_is_checked_across_its_redirect(server, tmp_path):
    stated = {"Location": "/blob", "X-Linked-ETag": f'"{hashlib.sha256(b"data").hexdigest()}"'}
    server.files = {"file": (b"", stated), "blob": (b"date", {})}
    with pytest.raises(UserError, match="checksum"):
        fetch(Remote(f"{server.url}/file", None), tmp_path)
    server.files["blob"] = b"data", {}
    assert fetch(Remote(f"{server.url}/file", None), tmp_path).read_bytes() == b"data"


def test_a_local_copy_may_be_unzipped_and_a_wrong_one_is_named(tmp_path):
    config = settings("data=mnist", f"data.path={tmp_path}", "partition.clients=1")
    with pytest.raises(UserError, match="does not hold mnist. It needs train-images"):
        open_dataset(config)
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for remote, content in zip(BENCHMARKS["mnist"].remotes, idx_files(), strict=True):
        (raw / remote.name).with_suffix("").write_bytes(gzip.decompress(content))
    assert sum(map(len, open_dataset(config).rows("0", None))) == 3
    (raw / "t10k-images-idx3-ubyte").write_bytes(gzip.decompress(idx_files()[2])[:-5])
    with pytest.raises(UserError, match="Cannot read mnist"):
        open_dataset(config)


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_the_pinned_checksums_are_those_of_the_real_files(real_data, name):
    for remote in BENCHMARKS[name].remotes:
        assert (
            hashlib.md5((real_data / name / "raw" / remote.name).read_bytes()).hexdigest()
            == remote.md5
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("mnist", (70_000, 28, 28, 1), 10),
        ("fashion_mnist", (70_000, 28, 28, 1), 10),
        ("cifar10", (60_000, 32, 32, 3), 10),
        ("cifar100", (60_000, 32, 32, 3), 100),
        ("tiny_imagenet", (12_000, 64, 64, 3), 200),
        ("femnist", (45_915, 28, 28, 1), 62),
    ],
)
def test_each_real_data_set_is_read_and_trains(real_data, train, name, shape, classes):
    pool, _ = load_pool(name, BENCHMARKS[name], str(real_data / name))
    assert (pool.images.shape, len(pool.classes), len(set(pool.labels))) == (
        shape,
        classes,
        classes,
    )
    limit = "data.limit=null" if name == "femnist" else "data.limit=200"
    run = train(
        f"data={name}",
        f"data.path={real_data / name}",
        limit,
        "partition.clients=2",
        "algorithm=fedavg",
        "baseline=false",
    )
    assert len(run.results["clients"]) == 2
    assert run.history[-1]["loss"] < run.history[0]["loss"]
