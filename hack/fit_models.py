"""Refits the profiler's watts and cost models, and prints profiler/models/coefficients.py.

    python -m hack.fit_models SPECPOWER.csv PRICES.csv >coefficients.py

The errors on held-out rows go to standard error. docs/profile-values.md describes the tables.
"""

import argparse
import collections
import csv
import io
import itertools
import math
import pathlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from profiler.models import cost, processors, watts

T = TypeVar("T")
Array = np.typing.NDArray[np.float64]

_FOLDS = 10
_RIDGE = 1.0
_BAND = (0.05, 0.95)
_MAX_BYTES = 64 << 20
_MIN_ROWS = 50
_MIN_PEERS = 5
_LOADS = {"idle": "avg. watts @ active idle", "full": "avg. watts @ 100%"}
_HEADER = '''"""Written by hack/fit_models.py. Do not edit.

Watts are fitted on {results} SPECpower_ssj2008 results, published by the Standard Performance
Evaluation Corporation, and prices on those of {offers} cloud machine types.
"""
'''


class Result(NamedTuple):
    server: watts.Server
    published: int
    watts: dict[str, float]


class Offer(NamedTuple):
    name: str
    threads: float
    memory_gib: float
    gpus: float
    gpu_memory_gib: float
    price: float


def read(path: pathlib.Path, parse: Callable[[dict[str, str]], T | None]) -> list[T]:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES >> 20} MiB. Give a smaller table.")
    whole = path.read_text("utf-8-sig", "replace").lstrip()
    delimiter = max(",;\t", key=whole.partition("\n")[0].count)
    table = csv.DictReader(io.StringIO(whole), delimiter=delimiter)
    found = []
    for row in table:
        cells = {key.strip().lower(): (text or "").strip() for key, text in row.items() if key}
        try:
            if any(cells.values()) and (item := parse(cells)):
                found.append(item)
        except KeyError as error:
            remedy = "The first line must name the columns."
            raise ValueError(f"{path} has no column {error}. {remedy}") from None
        except ValueError as error:
            raise ValueError(f"{path}, line {table.line_num}: {error}. Correct it.") from None
    if len(found) < _MIN_ROWS:
        raise ValueError(f"{path} has {len(found)} usable rows, and a fit needs {_MIN_ROWS}.")
    return found


def _number(text: str, *, may_be_zero: bool = False) -> float:
    value = float(text)
    if not 0 <= value < math.inf or not (value or may_be_zero):
        raise ValueError(f"{text} is not a positive number")
    return value


def result_of(row: dict[str, str]) -> Result | None:
    """Leaves out processors of no known generation, for which the profiler gives no estimate."""
    name, year = row["cpu description"], re.search(r"\d{4}", row["published"])
    if year is None:
        raise ValueError(f"{row['published']!r} has no year of four digits")
    generation = processors.by_name(name)
    if generation is None:
        return None
    counts = (int(_number(row[key])) for key in ("chips", "# cores", "total threads"))
    sizes = (_number(row[key]) for key in ("processor mhz", "total memory (gb)"))
    drawn = {load: _number(row[column]) for load, column in _LOADS.items()}
    return Result(watts.Server(name, generation, *counts, *sizes), int(year[0]), drawn)


def offer_of(row: dict[str, str]) -> Offer:
    if "." not in row["name"]:
        raise ValueError(f"the name {row['name']!r} is not of the form FAMILY.SIZE")
    gpus = (_number(row[key] or "0", may_be_zero=True) for key in ("gpus", "gpu_memory_gib"))
    sizes = _number(row["vcpus"]), _number(row["memory_gib"])
    return Offer(row["name"], *sizes, *gpus, _number(row["price"]))


def folds(groups: Sequence[str]) -> Iterator[Any]:
    """Masks of held-out rows. A group is never split, so no row is judged by its own twin."""
    order = {name: index for index, name in enumerate(sorted(set(groups)))}
    numbers = np.array([order[name] % _FOLDS for name in groups])
    return (numbers == fold for fold in range(_FOLDS))


def held_out(x: Array, y: Array, groups: Sequence[str], fit: Callable[..., Array]) -> Array:
    predicted = np.zeros(len(y))
    for mask in folds(groups):
        predicted[mask] = x[mask] @ fit(x[~mask], y[~mask])
    return predicted


def least_squares(x: Array, y: Array) -> Array:
    return np.linalg.lstsq(x, y)[0]


def robust_ridge(x: Array, y: Array) -> Array:
    """Reweighted towards the least absolute error. The constant, which is first, is not shrunk."""
    penalty = _RIDGE * np.diag([0.0] + [1.0] * (x.shape[1] - 1))
    weights = np.ones(len(y))
    for _ in range(30):
        solution = np.linalg.solve(x.T * weights @ x + penalty, x.T * weights @ y)
        weights = 1 / np.maximum(abs(y - x @ solution), 0.05)
    return solution


def least_relative_error(x: Array, y: Array) -> Array:
    scale = 1 / y
    for _ in range(30):
        solution = least_squares(x * scale[:, None], y * scale)
        scale = 1 / y / np.sqrt(np.maximum(abs(1 - x @ solution / y), 0.05))
    return solution


def k_means(points: Array, count: int) -> Array:
    """Lloyd's algorithm on a line, from evenly spaced quantiles. Returns the clusters' bounds."""
    centres = np.quantile(points, (np.arange(count) + 0.5) / count)
    for _ in range(200):
        bounds: Array = (centres[1:] + centres[:-1]) / 2
        nearest = np.searchsorted(bounds, points)
        for index in set(nearest):
            centres[index] = points[nearest == index].mean()
    return bounds


def model_number(name: str) -> str:
    """The same for every spelling and variant of a processor: 8280, 8280L and `8280 CPU`."""
    found = re.search(r"\d{4}", name)
    return found[0] if found else name


def fit_watts(results: Sequence[Result]) -> dict[str, Any]:
    servers = [item.server for item in results]
    groups = [model_number(server.name) for server in servers]
    x = np.array([list(watts.features(server).values()) for server in servers], dtype=float)
    shapes = [(s.sockets, s.cores / s.sockets, s.mhz, s.memory_gib) for s in servers]
    plain = np.column_stack([np.ones(len(x)), np.log(shapes), [r.published for r in results]])
    fitted: dict[str, Any] = {"WATTS": {}, "WATTS_BAND": {}, "WATTS_PER_THREAD": {}}
    for load in _LOADS:
        total = np.log([item.watts[load] for item in results])
        y = total - np.log([server.sockets for server in servers])
        ratios = np.exp(y - held_out(x, y, groups, robust_ridge))
        baseline = np.exp(total - held_out(plain, total, groups, least_squares))
        report(f"watts, {load}", ratios)
        report(f"watts, {load}, log-linear baseline", baseline)
        names = watts.features(servers[0])
        fitted["WATTS"][load] = dict(zip(names, robust_ridge(x, y), strict=True))
        fitted["WATTS_BAND"][load] = list(np.quantile(ratios, _BAND))
        fitted["WATTS_PER_THREAD"][load] = _per_thread(results, load)
    return fitted


def _per_thread(results: Sequence[Result], load: str) -> dict[str, list[float]]:
    shares = collections.defaultdict(list)
    for server, _, drawn in results:
        shares["{} {}".format(*server.generation)].append(drawn[load] / server.threads)
    common = (name for name in sorted(shares) if len(shares[name]) >= _MIN_PEERS)
    return {name: list(np.quantile(shares[name], (0.5, *_BAND))) for name in common}


def fit_cost(offers: Sequence[Offer]) -> dict[str, Any]:
    sized = [item for item in offers if item.gpu_memory_gib or not item.gpus]
    x = np.array([(item.threads, item.memory_gib, item.gpu_memory_gib) for item in sized])
    y = np.array([item.price for item in sized])
    has_gpus = x[:, 2] > 0
    if has_gpus.all() or not has_gpus.any():
        raise ValueError("The prices need machines both with and without GPUs. Add some.")
    families = [item.name.partition(".")[0] for item in sized]
    ratios = y / held_out(x, y, families, least_relative_error)
    parts = {"without GPUs": ratios[~has_gpus], "with GPUs": ratios[has_gpus]}
    for name, part in parts.items():
        report(f"price, {name}", part)
    prices = np.array([item.price for item in offers])
    bounds = np.exp(k_means(np.log(prices), len(cost.TIERS)))
    edges = itertools.pairwise([0, *bounds, math.inf])
    counts = [int(((low <= prices) & (prices < high)).sum()) for low, high in edges]
    print(f"machine types in each tier: {counts}", file=sys.stderr)
    return {
        "PRICE": dict(zip(("thread", "GiB", "GPU GiB"), least_relative_error(x, y), strict=True)),
        "PRICE_BAND": {name: list(np.quantile(part, _BAND)) for name, part in parts.items()},
        "TYPICAL_GPU_GIB": np.median([o.gpu_memory_gib / o.gpus for o in sized if o.gpus]),
        "TIER_BOUNDS": list(bounds),
    }


def report(what: str, actual_by_predicted: Array) -> None:
    median, worse = np.quantile(abs(1 / actual_by_predicted - 1), (0.5, 0.9))
    figures = f"median error {median:.1%}, 90th percentile {worse:.1%}"
    print(f"{what}: {figures}, of {len(actual_by_predicted)} rows", file=sys.stderr)


def source(value: Any, indent: str = "") -> str:
    if isinstance(value, dict):
        deeper = f"{indent}    "
        items = "".join(f'{deeper}"{key}": {source(v, deeper)},\n' for key, v in value.items())
        return f"{{\n{items}{indent}}}"
    if isinstance(value, list):
        return f"({', '.join(map(source, value))})"
    return repr(float(f"{value:.4g}"))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specpower", type=pathlib.Path)
    parser.add_argument("prices", type=pathlib.Path)
    paths = parser.parse_args(arguments)
    try:
        results, offers = read(paths.specpower, result_of), read(paths.prices, offer_of)
        fitted = fit_watts(results) | fit_cost(offers)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"fit_models: {error}")
    print(_HEADER.format(results=len(results), offers=len(offers)))
    for name, value in fitted.items():
        print(f"{name} = {source(value)}")


if __name__ == "__main__":
    main()
