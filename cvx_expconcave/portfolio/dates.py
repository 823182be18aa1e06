"""The labels of a market's rows: reading them, putting them in order, and counting them by the year."""

from typing import Any

import numpy as np
import pandas as pd

from cvx_expconcave.data.labels import quoted
from cvx_expconcave.errors import DataError

TRADING_DAYS = 252.0
_LEAST_YEAR = 1000  # whole numbers from here on are years or yyyymmdd; smaller ones are row numbers
_DAY_FIRST_OR_MONTH_FIRST = r"\d{1,2}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9}[-. ]+\d{1,2},? \d{4}"
_USUAL_PERIODS = {(6, 8): 52.0, (27, 32): 12.0, (88, 93): 4.0, (360, 370): 1.0}  # by their length in days


def split_dates(data: Any) -> tuple[Any, Any]:
    """A frame without its one column of dates, and that column; polars frames have no other place for it."""
    if isinstance(data, pd.Series):
        return data.to_frame(), None
    if not hasattr(data, "columns"):
        return data, None
    temporal = [
        name
        for name, dtype in zip(data.columns, data.dtypes)
        if getattr(dtype, "kind", "") == "M" or getattr(dtype, "is_temporal", bool)()
    ]
    if len(temporal) != 1:
        return data, None
    others = [name for name in data.columns if name != temporal[0]]
    return data[others], pd.Index(data[temporal[0]].to_list(), name=temporal[0])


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
    try:
        return pd.to_datetime(index, format="ISO8601")
    except ValueError:
        if index.astype(str).str.match(rf"\d{{4}}-\d\d|{_DAY_FIRST_OR_MONTH_FIRST}").any():
            raise DataError(
                f"dates such as {quoted(index[0])} cannot be put in order as they are written; "
                "convert them with pandas.to_datetime"
            ) from None
        return index


def time_order(dates: pd.Index) -> Any:
    """What indexes the rows from the earliest to the latest. Labels that are not times keep their order."""
    timed = isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    numbered = dates.dtype.kind in "iuf" and dates.is_monotonic_decreasing and dates[-1] >= _LEAST_YEAR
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
        open_days = (
            365.0 if (times.day_of_week >= 5).mean() > 0.24 else TRADING_DAYS
        )  # 2/7 if it never closes
        return open_days * float(np.median(np.unique(times.normalize().values, return_counts=True)[1]))
    named = (count for (low, high), count in _USUAL_PERIODS.items() if low <= usual <= high)
    return next(named, 365.25 / usual)


def period_at(dates: pd.Index, when: Any) -> int:
    """The position of a period. An integer is a position; a date stands for the first period from then on."""
    if isinstance(when, int | np.integer):
        return int(when)
    try:
        return int(dates.slice_indexer(when).start)
    except (KeyError, TypeError, ValueError):
        raise DataError(f"the market has no period labelled {quoted(when)}") from None
