"""The policies by name, and users' own."""

import contextlib
import dataclasses
import functools
import inspect
import math
import pathlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from simulator.engine import state
from simulator.engine.driving import Chooser, Engine
from simulator.inputs import text
from simulator.model import SLOTS, WHOLE_GPU, Array, Node, Side, Workload
from sluice.core import extras
from sluice.core.errors import SluiceError

POD_POLICIES = {
    "default": state.DEFAULT,
    "round-robin": state.ROUND_ROBIN,
    "most-available": state.MOST_AVAILABLE,
    "best-fit": state.BEST_FIT,
    "random": state.RANDOM,
    "fgd": state.FGD,
    "energy": state.ENERGY,
    "cost": state.COST,
}
BATCH_POLICIES = {
    "fcfs": state.STRICT,
    "sjf": state.STRICT,
    "easy": state.EASY,
    "conservative": state.CONSERVATIVE,
    "slurm": state.SITE,
}
MODEL_SUFFIX = ".safetensors"
# What a function that orders the queue may ask for, by the names of its further parameters.
_VIEWS = ("now", "queue")
_FORMS = "A function must take (job), (job, now) or (job, now, queue), or else (pod, candidates)."


class Job(NamedTuple):
    """A pod or a batch job, with what each task needs. A policy does not see its duration."""

    name: str
    submit: float
    estimate: float
    tasks: int
    cpu: float
    memory: float
    storage: float
    bandwidth: float
    gpus: float
    user: str
    account: str
    partition: str
    qos: str


class Candidate(NamedTuple):
    """A node that a pod fits, with what is free there."""

    node: Node
    cpu: float
    memory: float
    storage: float
    bandwidth: float
    gpus: float
    pods: float


Place = Callable[[Job, list[Candidate]], Candidate]
Order = Callable[..., Any]
"""Takes a Job, and may take `now` and `queue`. Its results are sorted, lowest first."""


@dataclasses.dataclass(frozen=True)
class Policy:
    pods: str | pathlib.Path | Place = "default"
    """A name, a trained model's file, or a function that picks one of a pod's candidates."""
    batch: str | Order | None = None
    """A name, or a function that orders the queue. By default slurm if the scenario has a site's
    settings, and otherwise easy."""
    epsilon: float = 0.0
    """How often a trained model's agent bids at random."""
    backfill: str | None = None
    """The policy whose order a function replaces, such as fcfs for no backfill."""

    def __post_init__(self) -> None:
        batch = ((name, BATCH_POLICIES) for name in (self.batch, self.backfill))
        for name, known in ((self.pods, POD_POLICIES), *batch):
            if isinstance(name, str) and name not in known:
                raise SluiceError(f"There is no policy {name!r}. {text.suggest(name, known)}")
        if self.backfill and (self.backfill == "sjf" or not callable(self.batch)):
            raise SluiceError(
                f"{self.backfill} and the other policy for batch jobs would both order the queue. "
                "Join your own function with fcfs, easy, conservative or slurm."
            )

    @classmethod
    def parse(cls, words: str) -> "Policy":
        """Such as easy, easy+best-fit, fcfs+mine.py:order or model.safetensors."""
        chosen: dict[str, Any] = {}
        for word in words.split("+"):
            side, policy = _parse(word.strip())
            if chosen.setdefault(side, policy) is not policy:
                raise SluiceError(f"{words} names two policies for {side}. Use `sim compare`.")
        if "order" in chosen:
            chosen["backfill"], chosen["batch"] = chosen.get("batch"), chosen.pop("order")
        return cls(**chosen)

    @property
    def pod_code(self) -> int:
        return POD_POLICIES[self.pods] if isinstance(self.pods, str) else state.ROUND_ROBIN

    def scheduler(self, site: bool) -> str:
        """The built-in policy that starts batch jobs, given whether a site's settings are known."""
        named = self.batch if isinstance(self.batch, str) else self.backfill
        return named or ("slurm" if site else "easy")

    def ordering(self, workload: Workload) -> "Ordering | None":
        if not callable(self.batch):
            return None
        _need_work(self.batch, workload, Side.SLURM)
        return Ordering(self.batch, workload)

    def chooser(self, nodes: Sequence[Node], workload: Workload, seed: int) -> Chooser | None:
        """What places pods, if the engine does not."""
        if isinstance(self.pods, str):
            return None
        if isinstance(self.pods, pathlib.Path):
            extras.require("learn", "safetensors")
            from simulator.bidding import scheduler

            return scheduler.Bidders.load(self.pods).chooser(nodes, seed, self.epsilon)
        place = self.pods
        _need_work(place, workload, Side.KUBERNETES)

        def choose(engine: Engine, pod: int) -> int:
            indexes = engine.candidates().tolist()
            free = engine.pool.free[:, indexes].T.tolist()
            offers = [Candidate(nodes[i], *left) for i, left in zip(indexes, free, strict=True)]
            by_identity = dict(zip(map(id, offers), indexes, strict=True))
            choice = _guarded(place, _job(workload, pod), list(offers))
            if id(choice) not in by_identity:
                raise SluiceError(f"The policy must return one of its candidates, not {choice!r}.")
            return int(by_identity[id(choice)])

        return choose


class Ordering:
    """A user's function that orders the queue."""

    def __init__(self, function: Order, workload: Workload) -> None:
        self._function, self._workload = function, workload
        self.views = _views(function)
        """Without any, the order never changes."""
        self._known: dict[int, Job] = {}
        self._asked = self._chose = False

    def priorities(self) -> Array:
        """Each batch job's place, in an order that never changes."""
        batch = np.flatnonzero(self._workload.jobs["side"] == Side.SLURM).tolist()
        places = np.zeros(len(self._workload))
        places[self._sorted(0, batch, (_job(self._workload, i) for i in batch))] = range(len(batch))
        self.check()
        return places

    def sort(self, now: float, waiting: list[int]) -> list[int]:
        self._known = {i: self._known.get(i) or _job(self._workload, i) for i in waiting}
        return self._sorted(now, waiting, tuple(self._known.values()))

    def check(self) -> None:
        if self._asked and not self._chose:
            raise SluiceError(
                f"The policy {_name(self._function)} has no effect: it gives all jobs the same "
                "value. Check that the trace has the fields that it reads."
            )

    def _sorted(self, now: float, indexes: list[int], jobs: Iterable[Job]) -> list[int]:
        views = {name: {"now": now, "queue": jobs}[name] for name in self.views}
        keys = _guarded(list, map(functools.partial(self._function, **views), jobs))
        for index, key in zip(indexes, keys, strict=True):
            if key is None or (isinstance(key, float) and math.isnan(key)):
                name = text.quote(str(self._workload.names[index]))
                given = "None" if key is None else "NaN"
                raise SluiceError(
                    f"The policy must return a number, and gave {given} for job {name}."
                )
        order = _guarded(lambda: sorted(range(len(keys)), key=keys.__getitem__))
        if len(keys) > 1:
            self._asked = True
            self._chose = self._chose or keys[order[0]] != keys[order[-1]]
        return [indexes[place] for place in order]


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", function))


def _views(function: Callable[..., Any]) -> list[str]:
    return [name for name in list(inspect.signature(function).parameters)[1:] if name in _VIEWS]


def _need_work(function: Callable[..., Any], workload: Workload, side: Side) -> None:
    if not (workload.jobs["side"] == side).any():
        work = "orders batch jobs" if side == Side.SLURM else "places pods"
        raise SluiceError(
            f"The policy {_name(function)} has no effect: it {work}, and there are none. {_FORMS}"
        )


def _parse(word: str) -> tuple[str, Any]:
    if word.endswith(MODEL_SUFFIX):
        return "pods", pathlib.Path(word)
    file, _, name = word.rpartition(":")
    if file.endswith(".py"):
        if not pathlib.Path(file).is_file():
            raise SluiceError(f"There is no file {file}.")
        defined = _guarded(runpy.run_path, file)
        functions = {key: value for key, value in defined.items() if inspect.isfunction(value)}
        if name not in functions:
            raise SluiceError(f"{file} has no function {name}. {text.suggest(name, functions)}")
        signature = inspect.signature(functions[name])
        views = dict.fromkeys(_views(functions[name]))
        for side, arguments in (("order", ["job"]), ("pods", ["pod", "candidates"])):
            with contextlib.suppress(TypeError):
                signature.bind(*arguments, **views)
                return side, functions[name]
        raise SluiceError(f"{name} takes {signature}. {_FORMS}")
    for side, names in (("pods", POD_POLICIES), ("batch", BATCH_POLICIES)):
        for known in names:
            if text.plain(known) == text.plain(word):
                return side, known
    hint = text.suggest(word, [*POD_POLICIES, *BATCH_POLICIES])
    raise SluiceError(f"There is no policy {word!r}. {hint} Your own is FILE.py:FUNCTION.")


def _job(workload: Workload, index: int) -> Job:
    spec, (*amounts, whole) = workload.jobs[index], workload.needs[index, :SLOTS].tolist()
    times = float(spec["submit"]), float(spec["estimate"])
    gpus = whole + float(spec["gpu_share"]) / WHOLE_GPU
    texts = (workload.texts[field][spec[field]] for field in Job._fields[-4:])
    return Job._make(
        [str(workload.names[index]), *times, int(spec["tasks"]), *amounts, gpus, *texts]
    )


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # So that its prints do not spoil the JSON.
            return function(*arguments)
    except (Exception, SystemExit) as error:  # A user's code may raise anything.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        ours = frame.filename == __file__ or frame.filename.startswith("<")
        where = "" if ours else f" at {frame.filename}, line {frame.lineno}"
        raise SluiceError(f"The policy failed{where}: {type(error).__name__}: {error}") from error
