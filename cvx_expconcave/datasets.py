"""Markets to try things on: six classic data sets, and a synthetic market that needs no download.

The classic sets were gathered by Bin Li, Doyen Sahoo and Steven C. H. Hoi for the OLPS toolbox (Apache-2.0).
They are daily price relatives, without dates or tickers.
"""

import hashlib
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvx_expconcave.data.arguments import whole
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.errors import DataError
from cvx_expconcave.portfolio.market import Market

__all__ = ["NAMES", "load", "synthetic"]

SOURCE = "https://raw.githubusercontent.com/OLPS/OLPS/9120783cd59a7966b0f78e2b5668030a4378b8af/Data"
FOLDER_VARIABLE = "CVX_EXPCONCAVE_DATA"
CHECKSUMS = {
    "nyse-o": "d69006454ac25b3eead931fd7964a15da6f13d3383dea1c652c1cd8a3b3a1b0e",
    "nyse-n": "9b68189218f845a54c6760b1c37a100aa7437498a0df79e7178772735e76808e",
    "tse": "5e623ef7656ca2ce9d028db7f640913e6f015d60364ccccd3b6f63c8f83857ce",
    "sp500": "3026a41802a09833a4abdbffbb318dfa143349709abd3a6277ea4b687054716c",
    "msci": "889a89f67f8d6ebae56befae7e63fd3ff61ad4b47e9ee53f5f1d8d06b404b128",
    "djia": "4e268f3f35ee133680805f972477ac6021f54c58d372eec78b03ffc8dcde718c",
}
NAMES = ("synthetic", *CHECKSUMS)
SECTORS = ("tech", "energy", "health", "finance")


def load(
    name: str = "synthetic", *, download: bool = True, cache: str | Path | None = None, source: str = SOURCE
) -> Market:
    """A market by name: "synthetic", "nyse-o", "nyse-n", "tse", "sp500", "msci" or "djia".

    A classic set is read from the folder that the environment variable CVX_EXPCONCAVE_DATA names, if it is
    set. Otherwise it is downloaded once and cached. Either way it must match its checksum.

    Args:
        name: One of `NAMES`.
        download: Whether a set that is not in the cache may be fetched.
        cache: Where downloads are kept. The default is the user's cache folder.
        source: The address of the folder to download from.

    >>> load()
    Market of 2,520 periods (2010-01-04 to 2019-08-30) and 20 assets: synthetic market (seed 0)
    """
    if name not in NAMES:
        raise unknown_name("data set", name, NAMES)
    if name == "synthetic":
        return synthetic()
    reader = _extra("pymatreader")
    if folder := os.environ.get(FOLDER_VARIABLE):
        path = Path(folder).expanduser() / f"{name}.mat"
        if not _intact(path, name):
            fault = "does not match its checksum" if path.is_file() else "does not exist"
            raise DataError(f"{path} {fault}; put the file from {source} there, or unset {FOLDER_VARIABLE}")
    else:
        path = Path(cache or _extra("pooch").os_cache("cvx_expconcave")).expanduser() / f"{name}.mat"
        if not _intact(path, name):
            _fetch(name, path, source, download)
    return Market.from_relatives(reader.read_mat(path)["data"], name=name)


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'the classic data sets need {module}: run pip install ".[datasets]" in the project folder'
        ) from error


def _intact(path: Path, name: str) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == CHECKSUMS[name]


def _fetch(name: str, path: Path, source: str, download: bool) -> None:
    address = f"{source.rstrip('/')}/{path.name}"
    advice = f"save {address} in a folder, and name that folder in {FOLDER_VARIABLE}"
    if not download:
        raise DataError(f"{name} has not been downloaded; allow the download, or {advice}")
    pooch = _extra("pooch")
    try:
        # Like `pooch.retrieve` it keeps only a whole file that passes the check, but it prints nothing.
        pooch.core.stream_download(address, path, CHECKSUMS[name], pooch.HTTPDownloader(timeout=30))
    except (OSError, ValueError) as error:
        raise DataError(f"{name} could not be downloaded ({error}); {advice}") from error


def synthetic(periods: int = 2520, assets: int = 20, seed: int = 0, *, cash: Any = None) -> Market:
    """An invented daily market, with a common factor, sector factors, heavy tails and spells of volatility.

    Assets are named after their sectors, as "tech-1", "energy-1" and so on. `cash` is as in `Market`.

    >>> synthetic(100, 5, seed=1).assets
    ('tech-1', 'energy-1', 'health-1', 'finance-1', 'tech-2')
    """
    periods, assets = whole(periods, "periods"), whole(assets, "assets")
    random = np.random.default_rng(whole(seed, "seed", 0))
    sector = np.arange(assets) % len(SECTORS)

    def shocks(width: int) -> Any:
        return random.standard_t(5, (periods, width)) * (3 / 5) ** 0.5

    mood = np.convolve(random.normal(size=periods + 199), 0.98 ** np.arange(200), "valid") * 0.06
    moves = (
        shocks(1) * random.uniform(0.10, 0.18, assets)
        + shocks(len(SECTORS))[:, sector] * 0.10
        + shocks(assets) * random.uniform(0.12, 0.40, assets)
    )
    logs = random.normal(0.06, 0.04, assets) / 252 + moves * np.exp(mood)[:, None] / 252**0.5
    return Market.from_relatives(
        np.exp(logs),
        dates=pd.DatetimeIndex(
            np.busday_offset(np.datetime64("2010-01-04"), np.arange(periods)), name="date"
        ),
        assets=[f"{SECTORS[k]}-{j // len(SECTORS) + 1}" for j, k in enumerate(sector)],
        cash=cash,
        periods_per_year=252,
        name=f"synthetic market (seed {seed})",
    )
