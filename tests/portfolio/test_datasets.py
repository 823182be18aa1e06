import hashlib
import os
import runpy
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from cvx_expconcave import DataError, datasets
from cvx_expconcave import portfolio as pf

RELATIVES = np.array([[1.01, 0.99], [0.98, 1.02], [1.0, 1.03]])
needs_data = pytest.mark.skipif(
    not os.environ.get(datasets.FOLDER_VARIABLE), reason=f"{datasets.FOLDER_VARIABLE} is not set"
)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A small stand-in for one set, which its checksum is made to match."""
    pytest.importorskip("pymatreader")
    path = tmp_path / "served" / "djia.mat"
    path.parent.mkdir()
    savemat(path, {"data": RELATIVES})
    monkeypatch.setitem(datasets.CHECKSUMS, "djia", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.delenv(datasets.FOLDER_VARIABLE, raising=False)
    return path


@pytest.fixture
def load(served, tmp_path, monkeypatch):
    """`datasets.load`, from a server on the loopback address."""
    pytest.importorskip("pooch")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield partial(
            datasets.load, "djia", cache=tmp_path / "cache", source=f"http://127.0.0.1:{server.server_port}"
        )
        server.shutdown()


def test_a_download_is_silent_and_cached(load, served, capfd):
    with pytest.raises(DataError, match="not been downloaded"):
        load(download=False)
    np.testing.assert_array_equal(load().relatives, RELATIVES)
    served.unlink()
    np.testing.assert_array_equal(load().relatives, RELATIVES)
    assert capfd.readouterr() == ("", "")


def test_a_damaged_cache_is_replaced(load, tmp_path):
    load()
    (tmp_path / "cache" / "djia.mat").write_bytes(b"half a file")
    np.testing.assert_array_equal(load().relatives, RELATIVES)


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"another file")])
def test_a_failed_download_leaves_nothing(load, served, tmp_path, spoil):
    spoil(served)
    with pytest.raises(DataError, match="could not be downloaded"):
        load()
    assert not list(tmp_path.glob("cache/*"))


def test_a_folder_is_read_and_checked(served, monkeypatch):
    monkeypatch.setenv(datasets.FOLDER_VARIABLE, str(served.parent))
    np.testing.assert_array_equal(datasets.load("djia", download=False).relatives, RELATIVES)
    with pytest.raises(DataError, match="does not exist"):
        datasets.load("tse", download=False)
    savemat(served, {"data": RELATIVES + 1})
    with pytest.raises(DataError, match="checksum"):
        datasets.load("djia", download=False)


def test_errors_say_what_to_do(monkeypatch):
    with pytest.raises(DataError, match="nearest is 'nyse-o'"):
        datasets.load("nyse_o")
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    with pytest.raises(ImportError, match=r"\[datasets\]"):
        datasets.load("nyse-o", download=False)


def test_the_default_is_seeded_and_labelled_synthetic():
    market = datasets.load()
    np.testing.assert_array_equal(market.relatives, datasets.synthetic().relatives)
    assert not np.array_equal(market.relatives, datasets.synthetic(seed=1).relatives)
    assert "synthetic" in repr(pf.backtest(market, {"it": pf.Uniform()}))


@needs_data
def test_the_published_figures():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "published_figures.py")
    figures = list(example["figures"]({name: datasets.load(name) for name in ("nyse-o", "msci")}))
    assert len(figures) == 22
    for *_, printed, found in figures:
        assert round(found, len(printed.partition(".")[2])) == float(printed)


@needs_data
@pytest.mark.parametrize("name", ["nyse-n", "tse", "sp500", "djia"])
def test_the_other_sets_against_numpy(name):
    market = datasets.load(name)
    result = pf.backtest(market, {"EG": pf.EG(), "ONS": pf.ONS(), "best": pf.BestRebalanced()})
    X, weights = market.relatives, {name: frame.to_numpy() for name, frame in result.weights.items()}
    gradients = {name: X / (X * w).sum(axis=1, keepdims=True) for name, w in weights.items()}

    assert gradients["best"].mean(axis=0).max() <= 1 + 1e-11  # the Kuhn–Tucker conditions of Kelly
    scores = np.exp(0.05 * gradients["EG"].cumsum(axis=0))[:-1]
    np.testing.assert_allclose(weights["EG"][1:], scores / scores.sum(axis=1, keepdims=True), 1e-9)
    A, b = np.eye(X.shape[1]), np.zeros(X.shape[1])
    for w, g in zip(weights["ONS"], gradients["ONS"]):
        slope = A @ w - b / 8
        assert w.min() >= 0 and w @ slope - slope.min() <= 1e-7  # no vertex improves on the projection
        A, b = A + np.outer(g, g), b + 2 * g
