"""The policies by name, and users' own."""

import contextlib
import dataclasses
import inspect
import pathlib
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from simulator.engine import state
from simulator.engine.driving import Chooser, Engine
from simulator.inputs import text
from simulator.model import SLOTS, WHOLE_GPU, Array, Node, Workload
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
}
MODEL_SUFFIX = ".safetensors"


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
Order = Callable[[Job], float]


@dataclasses.dataclass(frozen=True)
class Policy:
    pods: str | pathlib.Path | Place = "default"
    """A name, a trained model's file, or a function that picks one of a pod's candidates."""
    batch: str | Order = "easy"
    """A name, or a function that orders the queue, lowest first, for EASY."""
    epsilon: float = 0.0
    """How often a trained model's agent bids at random."""

    def __post_init__(self) -> None:
        for name, known in ((self.pods, POD_POLICIES), (self.batch, BATCH_POLICIES)):
            if isinstance(name, str) and name not in known:
                raise SluiceError(f"There is no policy {name!r}. {text.suggest(name, known)}")

    @classmethod
    def parse(cls, words: str) -> "Policy":
        """Such as easy, easy+best-fit, mine.py:place or model.safetensors."""
        chosen: dict[str, Any] = {}
        for word in words.split("+"):
            side, policy = _parse(word.strip())
            if chosen.setdefault(side, policy) is not policy:
                raise SluiceError(f"{words} names two policies for {side}. Use `sim compare`.")
        return cls(**chosen)

    @property
    def pod_code(self) -> int:
        return POD_POLICIES[self.pods] if isinstance(self.pods, str) else state.ROUND_ROBIN

    @property
    def batch_code(self) -> int:
        return BATCH_POLICIES[self.batch] if isinstance(self.batch, str) else state.EASY

    def priorities(self, workload: Workload) -> Array | None:
        if isinstance(self.batch, str):
            return workload.jobs["estimate"] if self.batch == "sjf" else None
        order, found = self.batch, np.zeros(len(workload))
        for index in np.flatnonzero(workload.jobs["side"] == state.BATCH).tolist():
            found[index] = _guarded(lambda job: float(order(job)), _job(workload, index))
        if np.isnan(found).any():
            name = text.quote(str(workload.names[np.isnan(found).argmax()]))
            raise SluiceError(f"The policy must return a number, and gave NaN for job {name}.")
        return found

    def chooser(self, nodes: Sequence[Node], workload: Workload, seed: int) -> Chooser | None:
        """What places pods, if the engine does not."""
        if isinstance(self.pods, str):
            return None
        if isinstance(self.pods, pathlib.Path):
            extras.require("learn", "safetensors")
            from simulator.bidding import scheduler

            return scheduler.Bidders.load(self.pods).chooser(nodes, seed, self.epsilon)
        place = self.pods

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
        for side, arguments in (("batch", ["job"]), ("pods", ["pod", "candidates"])):
            with contextlib.suppress(TypeError):
                signature.bind(*arguments)
                return side, functions[name]
        raise SluiceError(f"{name} must take (job), or (pod, candidates), and not {signature}.")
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
    return Job._make([str(workload.names[index]), *times, int(spec["tasks"]), *amounts, gpus])


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # So that its prints do not spoil the JSON.
            return function(*arguments)
    except (Exception, SystemExit) as error:  # A user's code may raise anything.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        ours = frame.filename == __file__ or frame.filename.startswith("<")
        where = "" if ours else f" at {frame.filename}, line {frame.lineno}"
        raise SluiceError(f"The policy failed{where}: {type(error).__name__}: {error}") from error
