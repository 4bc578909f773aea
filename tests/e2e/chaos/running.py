"""One chaos run, from setting the lab up to the evidence."""

import concurrent.futures
import contextlib
import dataclasses
import math
import random
import shutil
import threading
import time

from sluice.core.errors import SluiceError
from sluice.lab import layout
from tests.e2e import harness as h
from tests.e2e.chaos import checking, faults, load
from tests.e2e.chaos.checking import Evidence, Fault, Job
from tests.e2e.chaos.history import History

_SPOOL = layout.SMALL_DISK / "spool"
_SETTLE_SECONDS = 420


@dataclasses.dataclass
class Settings:
    seconds: float
    seed: int = 1
    pods_a_second: float = 0.6
    fault_seconds: float = 5
    """The mean length of a fault, and of the pause between two."""
    longest_work: float = 40
    faults: float = math.inf
    """The run ends early once it has had this many."""
    kinds: tuple[str, ...] = ()
    """The only kinds of fault. None named means all, and moves too."""
    job_seconds: float = 15
    """The mean time between two plain jobs."""
    requeue: bool = True
    """Whether Slurm may requeue a plain job, which then waits for two minutes."""
    plant: bool = False
    """Also make one duplicate and lose one job, which the checker must then find."""


class Run:
    def __init__(self, settings, say=print):
        self.settings, self.faults = settings, []
        self.planted = set()
        self._say, self._over = say, threading.Event()
        self._controller = h.controller()
        self.load = load.Load(self._controller, settings.longest_work, settings.requeue)
        self.history = History()

    def evidence(self):
        with self._prepared(), self.history:
            began = int(time.time())
            if self.settings.plant:
                self._plant()
            self._storm()
            self._settle()
            self.load.read_witnesses()
            for piece in self.load.pieces:
                piece.outcomes = list(self.history.outcomes[piece.name])
                piece.vanished = piece.name in self.history.gone
            left = *self._leftovers(), h.admins_losses()
            _, held = self.load.queue()
            for piece in self.load.pieces:
                piece.held = piece.name in held
            books = self._accounting(began)
        history = self.history
        return Evidence(
            self.load.pieces, self.faults, books, history.claims, history.holders, *left
        )

    @contextlib.contextmanager
    def _prepared(self):
        shutil.rmtree(load.WITNESSES, ignore_errors=True)
        load.WITNESSES.mkdir()
        load.WITNESSES.chmod(0o777)
        spec = h.get("slurmcontrolplane", "hpc")["spec"]
        sizes = {
            g["metadata"]["name"]: g["spec"]["replicas"] for g in h.items("machinedeployments")
        }
        h.plane(accounting={})
        h.pod_policy(spoolDir=f"/shared/{_SPOOL.relative_to(layout.SHARED)}")
        service = h.web("chaos", "")
        del service["spec"]["template"]["spec"]["nodeSelector"]
        selected = {"selector": {"app": load.SERVICE}, "ports": [{"port": 80}]}
        h.apply(service, h.thing("Service", load.SERVICE, spec=selected))
        yield
        h.run("delete", "deployment/chaos", f"service/{load.SERVICE}")
        h.pod_policy(spoolDir=spec["pods"]["spoolDir"])
        for group, replicas in sizes.items():
            h.scale(group, replicas)
        h.plane(accounting=spec.get("accounting"))
        for group in sizes:
            h.settled(group)

    def _plant(self):
        twin, victim = (self.load.pod(random.Random(0), seconds=8) for _ in range(2))
        h.slurm(f"sbatch -J {twin.job_name} -o /dev/null --wrap true", "lab1")
        h.until("the victim to start", (load.WITNESSES / victim.name).exists)
        h.slurm(f"scancel --name={victim.job_name}")
        h.until("both to end", lambda: all(self.history.outcomes[p.name] for p in (twin, victim)))
        self.planted = {("duplicate", twin.name), ("wrongly killed", victim.name)}

    def _storm(self):
        """Each stream has its own generator, so a seed gives the same faults in the same order."""
        streams = {
            self._pod: 1 / self.settings.pods_a_second,
            self.load.job: self.settings.job_seconds,
            **({} if self.settings.kinds else {self.load.move: 10}),
            self._fault: self.settings.fault_seconds,
        }
        self._table, self._deck = faults.Faults(self._controller, self.history).table, []
        with concurrent.futures.ThreadPoolExecutor(len(streams)) as pool:
            futures = [pool.submit(self._repeat, *item) for item in streams.items()]
            try:
                concurrent.futures.wait(futures, self.settings.seconds, "FIRST_EXCEPTION")
            finally:
                self._over.set()
        for future in futures:
            future.result()

    def _repeat(self, step, seconds):
        chance, due = random.Random(f"{self.settings.seed} {step.__name__}"), time.monotonic()
        while not self._over.wait(max(0, due - time.monotonic())):
            step(random.Random(chance.random()))
            # Pods keep their rate, and so come in a burst after an outage.
            due = (due if step == self._pod else time.monotonic()) + chance.uniform(0, 2 * seconds)

    def _pod(self, chance):
        self.load.pod(chance)
        self.load.delete_due(time.time())

    def _fault(self, chance):
        kinds = sorted(self.settings.kinds or self._table)
        self._deck = self._deck or chance.sample(kinds, len(kinds))
        kind, start = self._deck.pop(), time.time()
        seconds = chance.uniform(0.2, 1.8) * self.settings.fault_seconds
        # Its target may have gone meanwhile, and then it does not count.
        with (
            contextlib.suppress(SluiceError, IndexError, KeyError),
            contextlib.ExitStack() as stack,
        ):
            target = None
            stack.callback(lambda: target and self._note(Fault(kind, target, start, time.time())))
            target = stack.enter_context(self._table[kind](chance))
            if kind == "kill slurmctld":
                # The kill comes after seconds of preparing, and the checker needs its moment.
                start = time.time()
            self._over.wait(seconds)
        self._mend()
        if len(self.faults) >= self.settings.faults:
            self._over.set()

    def _note(self, fault):
        self.faults.append(fault)
        when = time.strftime("%T", time.localtime(fault.start))
        self._say(f"{when} {fault.kind}: {fault.target}, for {fault.end - fault.start:.0f} s")

    def _mend(self):
        with contextlib.suppress(SluiceError):
            faults.mend()

    def _settle(self):
        def over():
            self._mend()
            pods = (piece for piece in self.load.pieces if piece.is_pod and not piece.deleted)
            ended = all(self.history.outcomes[p.name] or p.name in self.history.gone for p in pods)
            moving = any("move" in host["spec"] for host in h.items("hosts"))
            plain = any(job.startswith("plain-") for job in self.load.queue()[0])
            return self.load.delete_due(float("inf")) and ended and not moving and not plain

        # What does not end is for the checker to name.
        with contextlib.suppress(SluiceError):
            h.until("the work to end", over, _SETTLE_SECONDS)

    def _leftovers(self):
        def left():
            spools = [folder.name for folder in _SPOOL.glob("*/pods/*")]
            jobs, _ = self.load.queue()
            return jobs, spools, h.slurm("sinfo -hN -t drain,down -o '%N (%T, %E)'").splitlines()

        h.run("delete", "--raw=/api/v1/namespaces/default/pods?labelSelector=test%3De2e")
        with contextlib.suppress(SluiceError):
            h.until("jobs, spools and drains to go", lambda: not any(left()), 180)
        return left()

    def _accounting(self, since):
        fields = "JobID,JobName%80,State,NodeList,Submit,Start,End"
        start = time.strftime("%FT%T", time.gmtime(since))
        text = h.slurm(f"TZ=UTC SLURM_TIME_FORMAT=%s sacct -aDnXP -S {start} -o {fields}")
        rows = (line.split("|") for line in text.splitlines())
        return [
            Job(*row[:4], *(float(t) if t.isdecimal() else None for t in row[4:])) for row in rows
        ]


def verdict(run):
    """The findings that were not planted, the planted ones that were missed, and the casualties."""
    findings, casualties = checking.check(run.evidence())
    missed = run.planted - {finding[:2] for finding in findings}
    return [finding for finding in findings if finding[:2] not in run.planted], missed, casualties
