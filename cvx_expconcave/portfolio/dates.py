"""The labels of a market's rows: reading them, putting them in order, and counting them by the year."""

import re
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from cvx_expconcave.data.labels import quoted
from cvx_expconcave.errors import DataError

TRADING_DAYS = 252.0
_LEAST_YEAR = 1000  # whole numbers from here on are years or yyyymmdd; smaller ones are row numbers
_LEAST_MONTH = 100_001  # shuffled numbers below yyyymm may be rows that were resampled on purpose
_ISO_DATE = re.compile(r"\d{4}-\d\d")
# Text that holds a year, or a month beside a number, or three numbers. Its order cannot be taken on trust.
_ANY_DATE = (
    r"(?i)(?<!\d)(?:19|20)\d\d(?!\d)|\d\d?[-/. ]\w{1,9}[-/. ]\d\d"
    r"|(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\W*\d"
)
_USUAL_PERIODS = {(6, 8): 52.0, (27, 32): 12.0, (88, 93): 4.0, (360, 370): 1.0}  # by their length in days


def split_dates(data: Any) -> tuple[Any, Any]:
    """A frame without its one column of dates, and that column; polars frames have no other place for it."""
    if isinstance(data, pd.Series):
        return data.to_frame(), None
    if isinstance(data, pd.DataFrame):
        rows = data.head(1).to_numpy(object)
    else:
        rows = data.head(1).rows() if hasattr(data, "rows") else []
    temporal = [name for row in rows for name, cell in zip(data.columns, row) if _is_date(cell)]
    if len(temporal) != 1:
        return data, None
    others = [name for name in data.columns if name != temporal[0]]
    return data[others], pd.Index(data[temporal[0]].to_list(), name=temporal[0])


def _is_date(cell: Any) -> bool:
    return isinstance(cell, date | pd.Period) or (isinstance(cell, str) and bool(_ISO_DATE.match(cell)))


def read_dates(labels: Any) -> pd.Index:
    """Distinct labels, as timestamps if they are dates or ISO 8601 text."""
    index = pd.Index(labels)
    if index.nlevels > 1:
        raise DataError("the rows have several levels of labels; give a row a date and a column an asset")
    if index.hasnans:
        raise DataError(f"the row at position {int(np.argmax(index.isna()))} has no date")
    if index.inferred_type in ("string", "date", "datetime"):
        index = _as_timestamps(index)
    if not index.is_unique:
        raise DataError(f"the date {quoted(index[index.duplicated()][0])} occurs more than once")
    return index


def _as_timestamps(index: pd.Index) -> pd.Index:
    text = index.astype(str)
    # Summer time changes the offset, and an index can have only one.
    several_offsets = text.str.extract(r"([-+]\d\d:\d\d)$", expand=False).nunique() > 1
    try:
        return pd.to_datetime(index, format="ISO8601", utc=several_offsets)
    except ValueError:
        if text.str.contains(_ANY_DATE).mean() > 0.5:
            raise DataError(
                f"dates such as {quoted(index[0])} cannot be put in order as they are written; "
                "convert them with pandas.to_datetime"
            ) from None
        return index


def time_order(dates: pd.Index) -> Any:
    """What indexes the rows from the earliest to the latest. Labels that are not times keep their order."""
    timed = isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    numbered = dates.dtype.kind in "iuf" and dates.min() >= (
        _LEAST_YEAR if dates.is_monotonic_decreasing else _LEAST_MONTH
    )
    return dates.argsort() if (timed or numbered) and not dates.is_monotonic_increasing else slice(None)


def yearly_periods(dates: pd.Index) -> float | None:
    """How many periods make a year, if the labels are dates."""
    times = dates.to_timestamp() if isinstance(dates, pd.PeriodIndex) else dates
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        return None
    times = times.tz_localize(None)
    days = np.diff(times.values) / np.timedelta64(1, "D")
    usual = float(np.median(days))
    if usual < 5:
        weekends = (times.day_of_week >= 5).mean()  # 2/7 if it never closes
        open_days = 365.0 if weekends > 0.24 else TRADING_DAYS
        return open_days * float(np.median(np.unique(times.normalize().values, return_counts=True)[1]))
    named = (count for (low, high), count in _USUAL_PERIODS.items() if low <= usual <= high)
    return next(named, 365.25 / usual)


def positions(dates: pd.Index, first: Any, last: Any) -> slice:
    """A run of periods. An integer is a position as in any slice; a date is included at either end."""
    return slice(_position(dates, first, "left"), _position(dates, last, "right"))


def _position(dates: pd.Index, when: Any, side: str) -> int | None:
    if when is None or isinstance(when, int | np.integer):
        return None if when is None else int(when)
    if dates.dtype.kind in "iuf" and not isinstance(when, float):  # pandas would compare them as text
        raise DataError(f"the market's periods are numbered, so give a position, not {quoted(when)}")
    if isinstance(dates, pd.DatetimeIndex) and isinstance(when, date | np.datetime64):
        when = pd.Timestamp(when)
        when = when if when.tz else when.tz_localize(dates.tz)
    try:
        return int(dates.get_slice_bound(when, side))
    except (KeyError, TypeError, ValueError):
        raise DataError(f"the market has no period labelled {quoted(when)}") from None
