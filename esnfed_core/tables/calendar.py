"""One date or time of day, as people write it."""

import re
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

_MONTHS = (
    "january janvier januar enero jän",
    "february février februar febrero",
    "march mars märz marzo mrz",
    "april avril abril",
    "may mai mayo",
    "june juin juni junio",
    "july juillet juli julio",
    "august août agosto",
    "september septembre septiembre",
    "october octobre oktober octubre",
    "november novembre noviembre",
    "december décembre dezember diciembre",
)
_MONTH_OF = {
    name[:length]: number
    for number, names in enumerate(_MONTHS, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|[年月日]")
_PARTS = re.compile(r"[0-9]+|[^\W\d]+")
_CLOCK = re.compile(
    r"(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,:](\d+))?)?\s*([ap]m)?"
    r"\s*(z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?(?:\s*utc)?",
    re.ASCII,
)
_LAST_YEAR_OF_THIS_CENTURY = 49


class Readings(NamedTuple):
    """The day that a text names under each convention, or None."""

    day_first: date | None = None
    month_first: date | None = None
    year_first: date | None = None  # only for 24-01-12, where any part could be the year
    needs_order: bool = False  # its form, whatever its digits, leaves the order of day and month open


def read_day(text: str) -> Readings:
    """A month, quarter or week stands for its first day."""
    parts = _PARTS.findall(_FILLER.sub(" ", text))
    shape = "".join(_kind(part) for part in parts)
    n = [int(part) if part.isdecimal() and len(part) <= 4 else _MONTH_OF.get(part, 0) for part in parts]
    match shape:
        case "nnY" | "nnn" if shape == "nnY" or len(parts[2]) == 2:
            year_first = _day(*n) if shape == "nnn" and len(parts[0]) == 2 else None
            # Nobody who writes 01.02.2024 means January.
            dotted = "." in text
            day_first = _day(n[2], n[1], n[0])
            return Readings(
                day_first, day_first if dotted else _day(n[2], n[0], n[1]), year_first, not dotted
            )
        case "Ynn" | "YMn":
            day = _day(*n)
        case "nMY" | "nMn":
            day = _day(n[2], n[1], n[0])
        case "MnY" | "Mnn":
            day = _day(n[2], n[0], n[1])
        case "Yn" if "." not in text or len(parts[1]) == 2:
            day = _day(n[0], n[1], 1)
        case "YM" | "Ymn":
            day = _day(n[0], n[-1], 1)
        case "nY" | "MY" | "Mn" if len(parts[1]) > 1:
            day = _day(n[1], n[0], 1)
        case "Yqn":
            day = _day(n[0], 3 * n[2] - 2, 1)
        case "qnY" | "qnn" | "nqY" | "nqn":
            day = _day(n[2], 3 * (n[0] + n[1]) - 2, 1)
        case "Ywn":
            day = _day(n[0], n[2], 1, weekly=True)
        case _:
            day = None
    return Readings(day, day)


def month_and_number(text: str) -> tuple[int, int] | None:
    """Of a text such as Jan-15, in which the number may be a year or a day."""
    parts = _PARTS.findall(_FILLER.sub(" ", text))
    return (_MONTH_OF[parts[0]], int(parts[1])) if list(map(_kind, parts)) == ["M", "n"] else None


def read_stated(text: str, form: str) -> datetime | None:
    """A time in a format that its owner has stated, in strptime's codes."""
    text = text.strip()
    if digits := _digits_of(form):
        # Saved as a number, 010224 has lost a zero, and strptime would take it for 10/2/24.
        text = text.removesuffix(".0").zfill(digits)
    try:
        time = datetime.strptime(text, form)
    except ValueError:
        return None
    is_past = "%y" in form and time.year > 2000 + _LAST_YEAR_OF_THIS_CENTURY
    return time.replace(year=time.year - 100) if is_past else time


@lru_cache(16)
def _digits_of(form: str) -> int:
    example = datetime(2024, 6, 30).strftime(form)
    return len(example) if example.isdigit() else 0


def _kind(part: str) -> str:
    if part.isdigit():
        # The year 0001 is a database's "no date", and not 2001.
        is_plain = part.isascii() and not (len(part) == 4 and part.startswith("00"))
        return {1: "n", 2: "n", 4: "Y"}.get(len(part), "?") if is_plain else "?"
    return "M" if part in _MONTH_OF else part if part in ("q", "m", "w") else "?"


def _day(year: int, month: int, day: int, *, weekly: bool = False) -> date | None:
    if year < 100:
        year += 2000 if year <= _LAST_YEAR_OF_THIS_CENTURY else 1900
    try:
        return date.fromisocalendar(year, month, day) if weekly else date(year, month, day)
    except ValueError:
        return None


class Clock(NamedTuple):
    microseconds: int  # since midnight, less the zone's offset
    zoned: bool


def read_clock(text: str) -> Clock | None:
    match = _CLOCK.fullmatch(text)
    if match is None:
        return None
    hours, minutes, seconds, zone_hours, zone_minutes = (int(match[i] or 0) for i in (1, 2, 3, 8, 9))
    fraction, half, utc, sign = match.group(4, 5, 6, 7)
    if hours > (12 if half else 24) or minutes > 59 or seconds > 59:
        return None
    if half:
        hours = hours % 12 + 12 * (half == "pm")
    offset = (60 * zone_hours + zone_minutes) * (-1 if sign == "-" else 1)
    seconds += 60 * (60 * hours + minutes - offset)
    return Clock(seconds * 10**6 + int((fraction or "").ljust(6, "0")[:6]), bool(utc or sign))
