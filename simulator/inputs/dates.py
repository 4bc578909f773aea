"""Reads dates as SLURM_TIME_FORMAT, spreadsheets and people write them."""

import datetime
import functools
import pathlib
import re

from dateutil import parser

from simulator.inputs import text, values

_CLOCK = re.compile(
    r"(?<![\d:+])(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d))?",
    re.ASCII,
)
_YEAR_LAST = re.compile(r"(?<![\d/-])(\d\d?)([/-])(\d\d?)\2(?:\d\d){1,2}(?![\d/])", re.ASCII)
_DOTTED = re.compile(r"\d\d?\. ?\d\d?\. ?\d{2,4}", re.ASCII)
_DEFAULTS = tuple(datetime.datetime(2000 + n, n, n, tzinfo=datetime.UTC) for n in (1, 3))
_PLAIN = "as 2026-01-31T08:00:00, which sacct does with SLURM_TIME_FORMAT=standard"


class Dates:
    """Of one file, whose other dates may show whether 01/02/2026 has the day first."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path
        self._midnight = functools.lru_cache(maxsize=4096)(self._day)

    def __call__(self, cell: str) -> float:
        """Seconds. A date with no zone is taken as UTC."""
        try:
            return values.instant(cell)
        except ValueError:
            cell = cell.lower()
        if not (clock := _CLOCK.search(cell)):
            return self._midnight(cell)
        hours, minutes, seconds, half, sign, *zone = clock.groups()
        hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
        offset = int(f"{sign}1") * (int(zone[0]) * 3600 + int(zone[1]) * 60) if sign else 0
        day = f"{cell[: clock.start()].rstrip('t-_,')} {cell[clock.end() :]}".strip(" ,")
        return self._midnight(day) + hour * 3600 + int(minutes) * 60 + float(seconds or 0) - offset

    def _day(self, day: str) -> float:
        day_first = bool(_DOTTED.fullmatch(day))
        if (found := _YEAR_LAST.search(day)) and int(found[1]) != int(found[3]):
            if self._day_first is None:
                raise ValueError(f"clear as to which number is the month. Write it {_PLAIN}")
            day_first = self._day_first
        try:
            one, other = (
                parser.parse(day[:100], default=default, ignoretz=True, dayfirst=day_first)
                for default in _DEFAULTS
            )
        except (ValueError, OverflowError, ArithmeticError):
            raise ValueError(f"seconds or a date. Write it {_PLAIN}") from None
        if one != other:
            raise ValueError(f"a whole date, with its year. Write it {_PLAIN}")
        return float(one.replace(tzinfo=datetime.UTC).timestamp())

    @functools.cached_property
    def _day_first(self) -> bool | None:
        for block in text.blocks(self._path):
            for found in _YEAR_LAST.finditer(block):
                if (int(found[1]) > 12) != (int(found[3]) > 12):
                    return int(found[1]) > 12
        return None
