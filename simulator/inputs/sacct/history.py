"""Turns the records of sacct's dumps into a workload."""

import collections
import functools
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simulator import model
from simulator.inputs import collecting, streams, text
from simulator.inputs.sacct import lines, objects
from simulator.inputs.sacct.records import Records
from simulator.inputs.text import InputError
from simulator.model import Array, Side, Workload

_TEXTS = ("user", "account", "partition", "qos")
_HOUR = 3600
_UNFINISHED = ("RUNNING", "SUSPEND")
_RUNS_AGAIN = ("REQUEUE", "PREEMPT", "NODE_FA", "RESIZIN")


def read(paths: Sequence[pathlib.Path], columns: Mapping[str, str]) -> Workload:
    records = Records()
    reader = lines.Reader(records, columns)
    for path in paths:
        if streams.recognises(text.beginning(path)):
            objects.read(path, records)
        else:
            reader.read(path)
    source = ", ".join(map(str, paths))
    if not records.count:
        hint = " It has only steps. Use `sacct -X`." if records.steps else ""
        raise InputError(source, None, None, f"it has no jobs.{hint}")
    return _History(records).workload(source)


class _History:
    def __init__(self, records: Records) -> None:
        self._words = {field: words.values for field, words in records.words.items()}
        self._notes, self._count, self._dumps = records.notes, records.count, records.dumps
        self._all = found = records.columns()
        span = found["end"] - found["start"] - np.nan_to_num(found["suspended"])
        run = _either(found["elapsed"], span)
        found["shifted"] = abs(span - run) == _HOUR
        found["submit"] = _either(found["submit"], found["eligible"])
        found["eligible"] = np.fmax(
            found["submit"], _either(found["eligible"], found["start"] - found["planned"])
        )
        if not found["start"].ndim:
            found["start"] = _either(found["eligible"] + found["planned"], found["end"] - run)
        found["run"] = np.fmax(run, 0)
        # What was allocated, or failing that what was asked for.
        for name in ("cpus", "nodes"):
            allocated = _first(self._value(name), self._part("alloctres", name))
            asked = _first(self._value(f"req{name}"), self._part("reqtres", name))
            found[f"all_{name}"] = _first(allocated, asked)

    def workload(self, source: str) -> Workload:
        found = self._all
        kept = ~self._repeated()
        ran = (found["run"] > 0) & ~np.isnan(found["submit"])
        # Before Slurm 22.05, a job that was cancelled while it waited got that time as its start.
        unstarted = (np.isnan(found["start"]) & bool(found["start"].ndim)) | self._is("PENDING")
        unstarted = (unstarted | self._is("CANCELL")) & ~self._is(*_UNFINISHED)
        unsized = found["all_cpus"] + found["all_nodes"] == 0
        reasons = {
            "never started": ~ran & unstarted,
            "no run time": ~ran,
            "resources cut short, which sacct -P avoids": unsized & self._cut(),
            "no size": unsized,
        }
        kept, skipped = collecting.sifted(kept, reasons)
        rows = np.flatnonzero(kept)
        if (np.diff(found["place"]) < 0).any():
            rows = rows[np.argsort(found["place"][rows], kind="stable")]
        rows = rows[np.argsort(found["eligible"][rows], kind="stable")]
        for field in found.keys() - {"place", "key", "cut", "elapsed", "planned"}:
            found[field] = found[field].take(rows) if found[field].ndim else found[field]
        if not len(rows):
            raise collecting.no_jobs(source, skipped)
        needs = self._needs()
        return collecting.workload(
            source,
            found["eligible"],
            found["run"],
            names=self._value("name", object) if found["name"].ndim else found["id"],
            skipped=skipped,
            notes=self._notes + self._doubts(),
            side=Side.SLURM,
            held=found["eligible"] - found["submit"],
            recorded_wait=(found["start"] - found["eligible"]).clip(0),
            estimate=np.maximum(self._value("limit"), self._value("minutes")),
            **{field: model.Coded(found[field], self._words[field]) for field in _TEXTS},
            **needs,
        )

    def _value(self, field: str, dtype: type = float) -> Array:
        found: Array = np.array(self._words[field], dtype).take(self._all[field], axis=0)
        return found

    def _part(self, field: str, name: str) -> Array:
        """One figure of a list of resources."""
        figures = [getattr(each, name) for each in self._words[field]]
        found: Array = np.array(figures).take(self._all[field])
        return found

    def _is(self, *states: str) -> Array:
        found: Array = np.isin(self._words["state"], states).take(self._all["state"])
        return found

    def _cut(self) -> Array:
        lists = ("alloctres" if self._all["alloctres"].ndim else "reqtres", "allocgres", "reqgres")
        found: Array = functools.reduce(np.logical_or, (self._part(each, "cut") for each in lists))
        return found

    def _needs(self) -> dict[str, Any]:
        cpus, nodes = self._all["all_cpus"], self._all["all_nodes"]
        each = np.maximum(nodes, 1)
        memory = self._part("alloctres", "memory")
        if self._all["reqmem"].ndim and not memory.all():
            in_all, per_cpu, per_node = self._value("reqmem").T
            memory = _first(memory, in_all + per_cpu * np.maximum(cpus, each) + per_node * each)
        memory = _first(memory, self._part("reqtres", "memory"))
        gpus = _first(
            self._part("alloctres", "gpus"),
            self._part("allocgres", "gpus"),
            self._part("reqtres", "gpus"),
            self._part("reqgres", "gpus") * np.where(self._part("reqgres", "per_node"), each, 1),
        )
        # A job that asked for cores, and not for nodes, would have taken them anywhere.
        asked = _first(self._value("reqnodes"), self._part("reqtres", "nodes"))
        spread = (asked > 0) & (asked < nodes) & (gpus == 0)
        if spread.any():  # One that got more than it asked for had its nodes to itself.
            cores = _first(self._value("reqcpus"), self._part("reqtres", "cpus"))
            spread &= (cores == cpus) | (cores == 0)
        totals = {"total_cpu": model.CORE * cpus, "total_memory": memory, "total_gpus": gpus}
        totals = {field: total for field, total in totals.items() if total.any()}
        needs: dict[str, Any] = {"tasks": each, "whole_nodes": cpus == 0} | totals
        if (anywhere := (cpus > 0) & (spread | (nodes == 0))).any():
            tasks = np.where(anywhere, np.where(gpus > 0, np.minimum(gpus, cpus), cpus), each)
            needs |= {field: total * ~anywhere for field, total in totals.items()}
            needs |= {field[6:]: total // tasks * anywhere for field, total in totals.items()}
            needs["tasks"] = tasks
        return needs | self._gpu_types()

    def _gpu_types(self) -> dict[str, Any]:
        """The type that a job asked for. Where the dump does not say, the one that it got."""
        lists = ("reqtres", "reqgres", "alloctres", "allocgres")
        names = sorted(
            {t for field in lists for each in self._words[field] for t in each.gpu_types}
        )
        bits = {name: 1 << bit for bit, name in enumerate(names[: model.MAX_GPU_MODELS])}
        masks = np.array(0)
        for field in reversed(lists if names else ()):
            own = [sum(bits.get(t, 0) for t in {*each.gpu_types}) for each in self._words[field]]
            masks = np.where(self._part(field, "gpus") > 0, np.take(own, self._all[field]), masks)
        return {"model_names": list(bits), "gpu_models": masks}

    def _repeated(self) -> Array:
        """Marks records of a run that another record has too, and gives that one the whole run.

        Slurm gives a requeued job, and one whose ID is used again, a new Submit.
        """
        found, repeated = self._all, np.zeros(self._count, bool)
        moment = np.nan_to_num(found["submit"]).astype(np.int64) * 1024
        if len(self._words["cluster"]) > 2:  # With only one, a dump that names none is of that.
            moment += found["cluster"]
        keys = found["key"] + moment.view(np.uint64)
        if not len(rows := _shared(keys)):
            return repeated
        begins = _either(found["start"], found["submit"])
        # Most are plain copies, which need no closer look.
        copies = np.diff(keys[rows]) == 0
        copies &= (np.diff(begins[rows]) == 0) & (np.diff(found["run"][rows]) == 0)
        repeated[rows[1:][copies & ~found["cut"][rows[1:]]]] = True
        rows = rows[~repeated[rows]]
        rows = rows[_shared(keys[rows])]
        table = (keys, found["cut"], begins, found["run"], self._is(*_RUNS_AGAIN))
        columns = [np.broadcast_to(column, self._count)[rows].tolist() for column in table]
        columns.append(np.searchsorted(self._dumps, found["place"][rows]).tolist())
        seen: collections.Counter[object] = collections.Counter()
        jobs = collections.defaultdict(list)
        for row, key, cut, begin, run, again, dump in zip(rows.tolist(), *columns, strict=True):
            if cut:  # The tasks of an array look alike, so only another dump can repeat one.
                seen[key, begin, dump] += 1
                key = (key, begin, seen[key, begin, dump])
            jobs[key].append((not run, begin, run, row, again))
        for runs in jobs.values():
            (_, first, length, own, stopped), *later = sorted(runs)
            for _, begin, run, row, again in later:
                end = first + length
                # --truncate cuts a run in two, which may lie a second apart.
                if run and (begin > end + 1 or (stopped and begin >= end)):
                    found["eligible"][row] = max(found["eligible"][row], end)
                    first, length, own, stopped = begin, run, row, again
                    continue
                repeated[row] = True
                if run and begin + run > end:
                    length = found["run"][own] = begin + run - first
                    stopped = again
                    for field in (field for field in ("state", "end") if found[field].ndim):
                        found[field][own] = found[field][row]
        if count := int(repeated.sum()):
            self._notes.append(
                f"{count:,} records repeat others, as dumps overlap, and count once."
            )
        return repeated

    def _doubts(self) -> list[str]:
        """What the dumps cannot tell about the jobs that are kept."""
        found = self._all
        running = (
            self._is(*_UNFINISHED)
            if found["state"].ndim
            else np.isnan(found["end"]) & bool(found["end"].ndim)
        )
        doubts = {
            "still ran at the time of the dump, and last as long as they had by then": running,
            "are parts of heterogeneous jobs, and start without waiting for the other parts": (
                self._are_parts()
            ),
            "have their resources cut short, so their GPUs and memory may be missing. sacct -P "
            "cuts nothing": self._cut(),
            "ran while the clocks changed, so other jobs' recorded waits across that night are an "
            "hour off. `TZ=UTC sacct` avoids it": found["shifted"],
        }
        counts = {doubt: np.count_nonzero(marks) for doubt, marks in doubts.items()}
        notes = [f"{count:,} jobs {doubt}." for doubt, count in counts.items() if count]
        if len(clusters := [name for name in self._words["cluster"] if name]) > 1:
            notes.append(
                f"The jobs of {len(clusters)} clusters share one pool. sacct -M picks one."
            )
        return notes

    def _are_parts(self) -> Array:
        ids = self._all["id"]
        letters = ids.view(np.uint32).reshape(len(ids), -1)
        if not (letters == ord("+")).any():
            return np.array(False)
        parts: Array = np.strings.find(np.strings.rstrip(ids, "+"), "+") >= 0
        return parts


def _shared(keys: Array) -> Array:
    """The rows whose key another has too, with those of each key together and in order."""
    ordered = np.sort(keys)
    if not (same := ordered[1:] == ordered[:-1]).any():
        return np.zeros(0, int)
    rows = np.sort(np.argsort(keys)[np.r_[same, False] | np.r_[False, same]])
    return rows[np.argsort(keys[rows], kind="stable")]


def _either(known: Array, otherwise: Array) -> Array:
    return np.where(np.isnan(known), otherwise, known)


def _first(found: Array, *others: Array) -> Array:
    """For each job, the first figure that is not zero."""
    for other in others:
        if other.ndim and not found.all():
            found = np.where(found > 0, found, other)
    return found
