"""Reads dates from text, and turns them into a trend and seasons."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import date
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats
from hingemix.io._data.request import option

DATE_ORDERS = ("dmy", "mdy", "ymd")
#: The length of each cycle, in days.
CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
_LEAST_SHARE_OF_DATES = 0.9
_CELLS_TRIED_FIRST = 50
_EPOCH = date(1970, 1, 1).toordinal()
# POSIX reads the years 69 to 99 as 1969 to 1999.
_FIRST_SHORT_YEAR = 1969
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {name[:end]: k for k, name in enumerate(_MONTH_NAMES, 1) for end in (3, 4, None)}
_TIME = (
    r"(?:(?:t|,?\s+)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(?:z|utc|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_FORMS = [
    re.compile(form + _TIME, re.ASCII)
    for form in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)",
        r"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?P<c>\d{4})",
        r"(?P<a>\d\d?)(?P<mark>[-/])(?P<b>\d\d?)(?P=mark)(?P<c>\d\d)",
        # With fewer digits, this would be a version number.
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<c>\d\d)",
        r"(?P<d>\d\d?)[-. ]*(?P<m>[a-z]{3,9})[-., ]*(?P<y>\d{4}|\d\d)",
        r"(?P<m>[a-z]{3,9})[-. ]+(?:(?P<d>\d\d?),? +)?(?P<y>\d{4})",
    )
]


_TIME_ALONE = re.compile(r"\d\d?:")


class _Reading(NamedTuple):
    """A cell as days since 1970, under each order of its fields that gives a date."""

    by_order: dict[str, float]
    needs_order: bool


def _read(cell: str) -> _Reading | None:
    text = cell.strip().lower()
    if _TIME_ALONE.match(text):
        text = f"1970-01-01 {text}"
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if found is None or (time := _time_of_day(parts := found.groupdict())) is None:
        return None
    if "a" not in parts:
        days = _days(parts["y"], parts["m"], parts.get("d") or "1")
        return None if days is None else _Reading(dict.fromkeys(DATE_ORDERS, days + time), False)
    a, b, c = parts["a"], parts["b"], parts["c"]
    readings = {"dmy": _days(c, b, a), "mdy": _days(c, a, b), "ymd": _days(a, b, c)}
    by_order = {order: days + time for order, days in readings.items() if days is not None}
    return _Reading(by_order, True) if by_order else None


def _days(year: str, month: str, day: str) -> int | None:
    full = int(year) if len(year) > 2 else _FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100
    try:
        return date(full, _MONTHS.get(month) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


def _time_of_day(parts: dict[str, str]) -> float | None:
    """In days, and in UTC if the cell names its zone."""
    if parts["hour"] is None:
        return 0.0
    if (hour := int(parts["hour"])) > (12 if parts["half"] else 24):
        return None
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    minutes = 60 * hour + int(parts["minute"]) + float(parts["second"] or 0) / 60
    if zone := parts["zone"]:
        minutes -= 60 * int(zone) + int(zone[0] + (parts["zone_minutes"] or "0"))
    return minutes / (24 * 60)


def are_dates(values: Collection[str]) -> bool:
    """Whether these different texts are dates, apart from a few such as "unknown"."""
    # Most columns are settled by their first values.
    for some in list(islice(values, _CELLS_TRIED_FIRST)), values:
        n_others = sum(_read(value) is None for value in some)
        allowed = 0.5 if len(some) < len(values) else 1 - _LEAST_SHARE_OF_DATES
        if not some or n_others > max(allowed * len(some), len(some) > 3):
            return False
    return True


def read_dates(
    name: str, values: Iterable[str], order: str | None
) -> tuple[dict[str, float], str | None]:
    """The days since 1970 of each value that is a date, and the order if any needs one."""
    readings = {value: found for value in values if (found := _read(value))}
    open_ones = {value: one.by_order for value, one in readings.items() if one.needs_order}
    if open_ones and order is None:
        order = _find_order(name, open_ones)
    if misfits := sorted(value for value, own in open_ones.items() if order not in own):
        raise ValueError(
            f"Column {name!r} has {misfits[0]!r}, which is no date in the order {order}. "
            f"Give the order with {option('date_order')}: {', '.join(DATE_ORDERS)}."
        )
    days = {value: one.by_order[order or "ymd"] for value, one in readings.items()}
    return days, order if open_ones else None


def _find_order(name: str, readings: dict[str, dict[str, float]]) -> str:
    """A year of two digits is taken to stand last, unless no such order suits."""
    orders = [one for one in DATE_ORDERS if all(one in own for own in readings.values())]
    if not orders:
        raise ValueError(
            f"Column {name!r} has some dates with the day first, and some with the month first. "
            f"Write them in one way, or leave the column out with {option('ignore')}."
        )
    if orders[:2] == ["dmy", "mdy"] and (
        unclear := sorted(value for value, own in readings.items() if own["dmy"] != own["mdy"])
    ):
        raise ValueError(
            f"Column {name!r} has dates such as {unclear[0]!r}, in which the day or the month may "
            "come first. Pass --date-order dmy or --date-order mdy (date_order= in Python)."
        )
    return orders[0]


def _are_times_alone(days: Floats) -> bool:
    """They count from day 0, and a time zone can move them by part of a day."""
    return bool(np.ptp(days) > 1e-6 and np.abs(days - 0.5).max() < 1.1)


@dataclass(frozen=True)
class Dates:
    """A trend, and the sine and cosine of each cycle. A missing date gives zeros."""

    #: How dates such as 03/04/2020 are read; None if the training rows had none.
    order: str | None
    #: The trend is (days since 1970 − origin) / unit.
    origin: float
    unit: float
    cycles: tuple[str, ...]
    #: Of the sines and cosines. This one gives them a deviation of 1, as other numbers have.
    amplitude: float = math.sqrt(2)

    @classmethod
    def learn(cls, name: str, values: Iterable[str], order: str | None) -> Self:
        found, order = read_dates(name, values, order)
        days = np.array(list(found.values()) or [0.0])
        # Dates that are spread evenly get a trend of deviation 1.
        unit = float(np.ptp(days)) / math.sqrt(12) or 1.0
        # Monthly dates fall on all days of the week, but say nothing of them.
        is_daily = (np.diff(np.unique(np.floor(days))) == 1).any()
        is_dated = not _are_times_alone(days)
        varies = {"year": is_dated, "week": is_dated and is_daily, "day": np.ptp(days % 1) > 1e-6}
        cycles = tuple(cycle for cycle in CYCLES if varies[cycle])
        return cls(order, float(days.min() + days.max()) / 2, unit, cycles)

    def learnt_again(self, name: str, cells: NDArray) -> Self:
        found = self.learn(name, set(cells.tolist()) - {None}, self.order)
        return replace(found, order=self.order)

    def feature_names(self, name: str) -> list[str]:
        waves = [f"{name}:{wave}({cycle})" for cycle in self.cycles for wave in ("sin", "cos")]
        return [f"{name}:trend", *waves]

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    @property
    def are_times_alone(self) -> bool:
        return "year" not in self.cycles

    @property
    def ends(self) -> tuple[int, int]:
        """The first and the last day of the training rows, counted from 1970."""
        half = self.unit * math.sqrt(3) * (self.unit != 1)
        return math.floor(self.origin - half + 1e-6), math.floor(self.origin + half + 1e-6)

    def encode(self, name: str, cells: NDArray) -> tuple[Floats, list[str]]:
        """The features, and the values that are not dates."""
        listed = cells.tolist()
        values = set(listed) - {None}
        found, _ = read_dates(name, values, self.order)
        days = np.array([found.get(cell, np.nan) for cell in listed])
        angles = [2 * np.pi * (days % CYCLES[cycle]) / CYCLES[cycle] for cycle in self.cycles]
        waves = [self.amplitude * wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        features = np.column_stack([(days - self.origin) / self.unit, *waves])
        return np.nan_to_num(features), sorted(filter(str.strip, values - found.keys()))
