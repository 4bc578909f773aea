"""One HTML page that needs no network and runs no script."""

import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from simulator import model
from simulator.model import CPU, GPUS, MEMORY, RESOURCES, Array
from simulator.outputs import statistics, wording
from simulator.results import Result

_WIDTH, _HEIGHT = 800, 200
_POINTS, _GANTT_JOBS, _GANTT_NODES, _GANTT_BARS = 200, 300, 60, 3000
_COMPARED = ("mean_wait_s", "mean_bounded_slowdown", "utilisation.cpu", "energy_kwh", "cost")
MAX_DETAILED = 8


def render(
    variants: Sequence[Mapping[str, Any]], details: Mapping[str, Result], notes: Sequence[str] = ()
) -> str:
    """`details` has one run of some variants, by title."""
    rows, titles = wording.rows(variants), [wording.title(v["settings"]) for v in variants]
    compared = [name for name in _COMPARED if name in rows and len(variants) > 1]
    return template(pathlib.Path(__file__).with_name("report.html")).render(
        width=_WIDTH,
        height=_HEIGHT,
        titles=titles,
        seeds=len(variants[0]["runs"]),
        preface=[*wording.preface(variants), *notes],
        rows=rows.values(),
        record=wording.beside_the_record(variants),
        caution=wording.caution(variants),
        bars={rows[name][0]: _bars(variants, name, titles, rows[name][1]) for name in compared},
        details={title: _detail(result) for title, result in details.items()},
    )


def template(path: pathlib.Path) -> jinja2.Template:
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.from_string(path.read_text(encoding="utf-8"))


def _bars(
    variants: Sequence[Mapping[str, Any]], name: str, titles: list[str], labels: list[str]
) -> list[dict[str, Any]]:
    pairs = [(v["mean"].get(name, 0), v["ci95"].get(name) or 0) for v in variants]
    scale = 100 / (max(mean + half for mean, half in pairs) or 1)
    return [
        {"title": title, "label": label, "mean": mean * scale}
        | {"low": max(mean - half, 0) * scale, "high": (mean + half) * scale}
        for title, label, (mean, half) in zip(titles, labels, pairs, strict=True)
    ]


def _detail(result: Result) -> dict[str, Any]:
    span, capacity = result.end - result.start or 1.0, model.capacities(result.nodes)
    count = max(min(_POINTS, 2**21 // len(result.nodes)), 2)
    shown = [r for r in (CPU, MEMORY, GPUS) if 0 < capacity[r].max() < model.MAX_AMOUNT]
    levels = statistics.allocation(result, shown, span / count, count).sum(axis=1) if shown else []
    use = {RESOURCES[r]: level / capacity[r].sum() for r, level in zip(shown, levels, strict=True)}
    waits = np.quantile(result.waits, np.linspace(0, 1, _POINTS))
    times = [wording.duration(span * part / 4) for part in range(5)]
    longest = np.log1p(waits[-1]) or 1.0
    wait_ticks = [wording.duration(np.expm1(longest * part / 2)) for part in (2, 1, 0)]
    return {
        "lines": [
            _lines("Allocated, over time", use, times, ["100%", "50%", "0"]),
            _lines(
                "Wait, by percentile of jobs (logarithmic)",
                {"wait": np.log1p(waits) / longest},
                ["0", "25%", "50%", "75%", "100%"],
                wait_ticks,
            ),
        ],
        "gantt": _gantt(result),
    }


def _lines(
    title: str, series: Mapping[str, Array], across: list[str], down: list[str]
) -> dict[str, Any]:
    def points(values: Array) -> str:
        pairs = zip(np.linspace(0, _WIDTH, len(values)), _HEIGHT * (1 - values), strict=True)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in pairs)

    lines = {name: points(values) for name, values in series.items()}
    return {"title": title, "series": lines, "across": across, "down": down}


def _gantt(result: Result) -> dict[str, Any]:
    """The first runs on the first nodes. Those that overlap on a node get a lane each."""
    by_node, runs = len(result.nodes) > 1, result.runs
    shares = result.shares[result.shares["node"] < _GANTT_NODES]
    shares, later = np.split(shares, [_GANTT_BARS if by_node else _GANTT_JOBS])
    run = shares["run"]
    # The chart ends where it would no longer be complete.
    end = runs["start"][later["run"][0]] if len(later) else result.end
    end = end if end > result.start else result.end
    span, cpu = end - result.start or 1.0, result.task_needs(CPU)[run] * shares["tasks"]
    whole = cpu >= model.capacities(result.nodes)[CPU, shares["node"]]
    lane_ends: dict[int, list[float]] = {}
    placed = []
    for index, row in zip(run.tolist(), shares["node"].tolist(), strict=True):
        ends, start = lane_ends.setdefault(row, []), runs["start"][index]
        lane = next((at for at, end in enumerate(ends) if end <= start), len(ends))
        ends[lane : lane + 1] = [result.run_ends[index]]
        placed.append((index, row, lane))
    rows, tall = sorted(lane_ends), 24 if by_node else _HEIGHT
    bars = []
    for (index, row, lane), alone in zip(placed, whole, strict=True):
        job, thick = runs["job"][index], tall if alone else tall / len(lane_ends[row])
        start, length = runs["start"][index], result.run_ends[index] - runs["start"][index]
        about = f"waited {wording.duration(result.waits[job])}, ran {wording.duration(length)}"
        bars.append(
            {
                "x": round((start - result.start) / span * _WIDTH, 1),
                "width": round(max(min(length, end - start) / span * _WIDTH, 0.6), 1),
                "y": round(rows.index(row) * (tall + 3) + lane * thick * (not alone), 1),
                "height": round(thick * 0.9, 2),
                "side": int(result.workload.jobs["side"][job]),
                "title": f"{result.workload.names[job]}: {about}",
            }
        )
    return {
        "bars": bars,
        "rows": {at * (tall + 3) + 16: result.nodes[row].name for at, row in enumerate(rows)},
        "height": len(rows) * (tall + 3),
        "across": [wording.duration(span * part / 4) for part in range(5)],
        "part": len(shares) < len(result.shares),
    }
