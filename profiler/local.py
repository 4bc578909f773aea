"""Profiles the machine that it runs on, and keeps the result in files."""

from __future__ import annotations

import dataclasses
import json
import os
import pathlib
import time

from profiler import labels, rounds, surveys, values
from profiler.benchmarks import blas
from profiler.machines import Machine
from profiler.values import Json

MAX_STATE_BYTES = 1 << 20
# So that the labels of a machine whose timer has stopped do not stay for ever.
_NFD_SECONDS = 86400


@dataclasses.dataclass(frozen=True)
class Settings:
    machine: Machine
    benchmark: str = "idle"
    # The least time between two benchmarks.
    benchmark_seconds: float = 0
    price: float | None = None
    cve_feed: pathlib.Path | None = None


def profile(settings: Settings, previous: Json | None) -> Json:
    now, feed = time.time(), settings.cve_feed
    due = rounds.is_benchmark_due(rounds.resume(previous), (), now, settings.benchmark_seconds)
    survey = surveys.take(
        settings.machine,
        benchmark=settings.benchmark if due else "never",
        blas=[str(path) for path in [blas.shipped()] if path],
        list_packages=feed is not None,
    )
    return rounds.advance(previous, survey, rounds.Context(now, settings.price, feed))


def parse(text: str) -> Json:
    """Raises ValueError for anything but a profile that a round can go on from."""
    try:
        found: Json = json.loads(text)
        if found["version"] != rounds.VERSION:
            raise ValueError(f"it has version {found['version']!r}, and not {rounds.VERSION}")
        rounds.is_benchmark_due(rounds.resume(found), (), time.time(), 0)
        labels.words(rounds.resume(found))
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("it has other fields") from None
    return found


def load(path: pathlib.Path) -> Json | None:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return parse(file.read(MAX_STATE_BYTES))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise ValueError(f"{path} is no profile: {error}. Remove it, or name another") from None


def save(path: pathlib.Path, found: Json) -> None:
    _replace(path, json.dumps(found, indent=1) + "\n")


def write_features(folder: pathlib.Path, found: Json) -> None:
    """For Node Feature Discovery's local source."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Create it, or name another with --nfd-dir")
    lines = [f"# +expiry-time={values.timestamp(time.time() + _NFD_SECONDS)}"]
    lines += [f"{key}={value}" for key, value in labels.of_node(found).items()]
    _replace(folder / "sluice", "".join(f"{line}\n" for line in lines))


def _replace(path: pathlib.Path, text: str) -> None:
    # Node Feature Discovery skips dot files, so it never reads half of one.
    draft = path.with_name(f".{path.name}.new")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
