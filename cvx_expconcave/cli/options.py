"""The groups of options that commands share."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cvx_expconcave.cli.grouping import option


class LossName(StrEnum):
    SQUARED = "squared"
    LOGISTIC = "logistic"
    SQUARED_HINGE = "squared-hinge"
    POISSON = "poisson"
    PORTFOLIO = "portfolio"


@dataclass(frozen=True)
class Model:
    target: Annotated[str | None, option("Model", "--target", "COLUMN", "The column to predict.")] = None
    loss: Annotated[
        LossName | None,
        option(
            "Model",
            "--loss",
            "NAME",
            f"One of {', '.join(LossName)}. "
            "Unless given: logistic for a target with two values, else squared.",
            case_sensitive=False,
        ),
    ] = None
    standardize: Annotated[
        bool,
        option(
            "Model",
            "--standardize --standardise",
            None,
            "Centre and scale each feature but those of 0s and 1s. "
            "Coefficients and limits are then in those units.",
        ),
    ] = False
    positive: Annotated[
        str | None, option("Model", "--positive", "LABEL", "The class that counts as +1, against all others.")
    ] = None
    weight: Annotated[str | None, option("Model", "--weight", "COLUMN", "The column of sample weights.")] = (
        None
    )
    offset: Annotated[
        str | None,
        option(
            "Model",
            "--offset",
            "COLUMN",
            "The column of a known term in each prediction, such as log exposure.",
        ),
    ] = None
    label: Annotated[str | None, option("Columns", "--id", "COLUMN", "The column that names the rows.")] = (
        None
    )
    one_hot: Annotated[
        list[str] | None,
        option("Columns", "--one-hot", "COLUMNS", "Turn these into a 0/1 feature for each of their values."),
    ] = None
    skip_incomplete: Annotated[
        bool, option("Columns", "--skip-incomplete", None, "Leave out rows with a missing value.")
    ] = False


@dataclass(frozen=True)
class Fitting:
    strength: Annotated[
        str,
        option(
            "Fitting",
            "--strength --ridge",
            "VALUE",
            "The ridge strength; or several with commas between, or 'loo', to choose by exact leave-one-out.",
        ),
    ] = "1"
    intercept: Annotated[
        bool | None,
        option(
            "Fitting",
            "--intercept/--no-intercept",
            None,
            "An intercept, neither penalised nor limited. Unless given: every loss but portfolio has one.",
        ),
    ] = None
    engine: Annotated[str, option("Fitting", "--engine", "NAME", "auto, newton or conic.")] = "auto"
    solver: Annotated[
        str | None, option("Fitting", "--solver", "NAME", "CLARABEL, ECOS or SCS, for the conic engine.")
    ] = None
    scheduler: Annotated[
        str | None,
        option(
            "Fitting",
            "--scheduler",
            "ADDRESS",
            "Read and fit Parquet data on the Dask cluster with this scheduler.",
        ),
    ] = None

    def in_pieces(self, data: str) -> bool:
        """Whether this data is read through Dask."""
        return self.scheduler is not None or Path(data).is_dir()


@dataclass(frozen=True)
class Selection:
    use: Annotated[
        list[str] | None,
        option(
            "Columns",
            "--use --features",
            "COLUMNS",
            "Use these columns alone. Repeat the option, or put commas between names.",
        ),
    ] = None
    drop: Annotated[list[str] | None, option("Columns", "--drop", "COLUMNS", "Leave these columns out.")] = (
        None
    )
    keep: Annotated[
        list[str] | None,
        option("Columns", "--keep", "COLUMNS", "Use these although they look like IDs or row numbers."),
    ] = None


@dataclass(frozen=True)
class Limits:
    ball: Annotated[
        float | None, option("Limits", "--ball", "RADIUS", "Bound the Euclidean norm of the weights.")
    ] = None
    l1_ball: Annotated[
        float | None, option("Limits", "--l1-ball", "RADIUS", "Bound the sum of their absolute values.")
    ] = None
    nonnegative: Annotated[bool, option("Limits", "--nonnegative", None, "No weight is below 0.")] = False
    simplex: Annotated[
        bool, option("Limits", "--simplex", None, "No weight is below 0, and they sum to 1.")
    ] = False
    lower: Annotated[
        list[str] | None,
        option(
            "Limits",
            "--lower",
            "BOUND",
            "A least weight: NUMBER for all columns, or COLUMN=NUMBER. Repeatable.",
        ),
    ] = None
    upper: Annotated[
        list[str] | None, option("Limits", "--upper --cap", "BOUND", "A largest weight, likewise.")
    ] = None
    file: Annotated[
        Path | None, option("Limits", "--limits", "FILE", "A TOML file of bounds, groups and linear rows.")
    ] = None


def _separator(text: str) -> str:
    found = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(found) != 1 or found not in ",;\t |:~^":
        raise typer.BadParameter(f"give comma, semicolon, tab, space or one of | : ~ ^, not {text!r}")
    return found


def _decimal(text: str) -> str:
    if (found := {"point": ".", "comma": ","}.get(text.lower(), text)) not in (".", ","):
        raise typer.BadParameter(f"give point or comma, not {text!r}")
    return found


@dataclass(frozen=True)
class Reading:
    separator: Annotated[
        str | None,
        option(
            "Text files",
            "--separator",
            "CHAR",
            "comma, semicolon, tab, space or one of | : ~ ^",
            parser=_separator,
        ),
    ] = None
    decimal: Annotated[
        str | None, option("Text files", "--decimal", "MARK", "point or comma.", parser=_decimal)
    ] = None
    header_line: Annotated[
        int | None,
        option(
            "Text files",
            "--header-line",
            "N",
            "The line of the column names, from 1; or 0 if there is none.",
            min=0,
            max=10_000,
        ),
    ] = None
    skip_footer: Annotated[
        int | None,
        option("Text files", "--skip-footer", "N", "How many of the last rows are not data.", min=0),
    ] = None
    encoding: Annotated[
        str,
        option(
            "Text files",
            "--encoding",
            "NAME",
            "Such as cp1252 or utf-16. The default is UTF-8.",
            show_default=False,
        ),
    ] = "utf-8-sig"


@dataclass(frozen=True)
class Output:
    json: Annotated[bool, option("Output", "--json", None, "Print JSON instead of tables.")] = False
    out: Annotated[Path | None, option("Output", "--out", "FILE", "Write the main table as CSV.")] = None
    plot: Annotated[
        Path | None, option("Output", "--plot", "FILE", "Write a picture: .png, .svg or .pdf.")
    ] = None


@dataclass(frozen=True)
class Source:
    """The groups that together say what the training data is."""

    name: str
    model: Model = Model()
    selection: Selection = Selection()
    limits: Limits = Limits()
    reading: Reading = Reading()


class Kind(StrEnum):
    PRICES = "prices"
    RETURNS = "returns"
    RELATIVES = "relatives"


@dataclass(frozen=True)
class Quotes:
    kind: Annotated[
        Kind | None,
        option(
            "Market",
            "--kind",
            "KIND",
            "What a file holds: prices, returns (0.01) or relatives (1.01).",
            case_sensitive=False,
        ),
    ] = None
    date: Annotated[
        str | None, option("Market", "--date", "COLUMN", "The column of dates, where it is not found.")
    ] = None
    date_format: Annotated[
        str | None,
        option("Market", "--date-format", "FORMAT", "Such as %d/%m/%Y, where the dates leave a doubt."),
    ] = None
    cash: Annotated[
        float | None, option("Market", "--cash", "RATE", "Add the asset 'cash', with this yearly rate.")
    ] = None
    periods_per_year: Annotated[
        float | None,
        option("Market", "--periods-per-year", "N", "Unless given: the time between dates, or 252."),
    ] = None
    max_gap: Annotated[
        int, option("Market", "--max-gap", "N", "More periods without a price are a delisting.")
    ] = 20
    check: Annotated[
        bool, option("Market", "--check/--no-check", None, "Refuse data that is plainly of another kind.")
    ] = True


@dataclass(frozen=True)
class Trading:
    strategy: Annotated[
        list[str] | None,
        option(
            "Trading",
            "--strategy",
            "NAMES",
            "Of buy-and-hold, uniform, eg, ons, universal, best-asset, best-rebalanced and walk-forward. "
            "Unless given: all, and the last only with --train.",
        ),
    ] = None
    cost: Annotated[
        float,
        option("Trading", "--cost", "RATE", "The share of all value traded that is paid, such as 0.001."),
    ] = 0.0
    train: Annotated[
        int | None, option("Trading", "--train", "N", "The periods in walk-forward's window.", min=1)
    ] = None
    every: Annotated[int, option("Trading", "--every", "N", "The periods between its refits.", min=1)] = 21
    short: Annotated[
        float,
        option(
            "Trading",
            "--short",
            "TOTAL",
            "The largest total short position of ons, walk-forward and best-rebalanced.",
            min=0,
        ),
    ] = 0.0
    start: Annotated[
        str | None, option("Trading", "--start", "DATE", "The first date to trade, as 2020-01-31.")
    ] = None
    seed: Annotated[int, option("Trading", "--seed", "N", "For the universal portfolio's sample.", min=0)] = 0


@dataclass(frozen=True)
class Design:
    learner: Annotated[
        list[str] | None,
        option(
            "Study",
            "--learner",
            "NAMES",
            "Of erm (1/n regularisation), erm-sqrt (1/√n), ons and covariance-newton. "
            "Unless given: the first two.",
        ),
    ] = None
    n: Annotated[
        str | None, option("Study", "--n", "SIZES", "Sample sizes. Unless given: 1000,4000,16000,64000.")
    ] = None
    d: Annotated[
        str | None, option("Study", "--d", "SIZES", "A family's dimensions. Unless given: 5,10,20,40.")
    ] = None
    repeats: Annotated[int, option("Study", "--repeats", "N", "The samples drawn at each size.")] = 100
    strength: Annotated[
        float, option("Study", "--strength", "VALUE", "The ridge strength of erm and erm-sqrt.")
    ] = 1.0
    confidence: Annotated[
        float, option("Study", "--confidence", "LEVEL", "Of the upper quantile and its bounds.")
    ] = 0.95
    seed: Annotated[int, option("Study", "--seed", "N", "It alone decides the samples.")] = 0
    jobs: Annotated[
        int, option("Study", "--jobs", "N", "Processes; -1 for every core. It changes no result.")
    ] = 1
