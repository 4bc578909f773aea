"""Times as the Kubernetes API spells them, and durations as people do."""

import datetime
import re
import time

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d{1,12}(?:\.\d*)?|\.\d+) *([smhd]) *"


def format_time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> float:
    moment = datetime.datetime.fromisoformat(text.strip().upper())
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone")
    return moment.timestamp()


def parse_duration(text: str) -> float | None:
    """The seconds in a text such as 90s, 1.5h or 2h30m, if it is one."""
    spelled = text.strip().lower()
    if not re.fullmatch(f"({_AMOUNT})+|0", spelled, re.ASCII):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, spelled))


def now() -> str:
    return format_time(time.time())


def now_micro() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
