"""The work of a chaos run. Each piece writes down, itself, when it starts and ends."""

import contextlib
import shlex
import time

from sluice.core.errors import SluiceError
from sluice.lab import layout
from tests.e2e import api
from tests.e2e import harness as h
from tests.e2e.chaos.checking import Piece

WITNESSES = layout.SHARED / "chaos"
SLURM, KUBERNETES = "hpc-compute", "cloud-workers"
_DELETED_SHARE = 0.1
_LEAST_NODES = 2
SERVICE = "chaos-pods"
# The pod ends only once it has reached some such pod through their Service, and the API server
# through a gateway.
_USE_SERVICES = (
    "mkdir /www; hostname >/www/who; httpd -h /www; "
    f"until timeout 3 wget -qO- {SERVICE}/who | grep -q ^chaos- && "
    "timeout 3 wget -O- kubernetes:443 2>&1 | grep -q '400 Bad'; do sleep 0.3; done; "
)


def _script(folder, name, seconds, code, first=""):
    note = f"$(date +%s) >> {folder}/{name}"
    work = f"({first}exec sleep {seconds}) & wait"
    return f"trap exit TERM; echo start {note}; {work}; echo end {note}; exit {code}"


class Load:
    def __init__(self, controller, longest, requeue):
        self._requeue, self._options = requeue, "" if requeue else "--no-requeue"
        self.pieces, self.moves, self._longest = [], 0, longest
        self._controller, self._doomed = controller, []

    def pod(self, chance, seconds=None):
        """A tenth never end by themselves, and are deleted: a leak then shows."""
        name, code = f"chaos-{len(self.pieces)}-{time.time_ns() % 10**6}", chance.choice([0, 0, 42])
        doomed = seconds is None and chance.random() < _DELETED_SHARE
        seconds = 9999 if doomed else seconds or self._length(chance, [0, 1, 3, 8, 20])
        spec = {"volumes": [{"name": "w", "hostPath": {"path": "/shared/chaos"}}]}
        mounts = [{"name": "w", "mountPath": "/w"}]
        first = _USE_SERVICES if len(self.pieces) % 3 == 2 else ""
        script = _script("/w", name, seconds, code, first)
        manifest = h.shell(name, script, volumeMounts=mounts, spec=spec)
        manifest["metadata"]["labels"] |= {"app": SERVICE} if first else {}

        def create():
            # The answer to an earlier attempt may have been lost.
            with contextlib.suppress(SluiceError):
                return api.create("default", manifest)
            return api.pod("default", name)

        uid = h.until(f"pod {name} to be created", create, 180)["metadata"]["uid"]
        self.pieces.append(piece := Piece(name, f"pod-{uid}", code, True, time.time(), doomed))
        if doomed:
            self._doomed.append((time.time() + chance.uniform(0, 20), name, chance.choice([0, 5])))
        return piece

    def delete_due(self, now):
        for item in [item for item in self._doomed if item[0] <= now]:
            _, name, grace = item
            with contextlib.suppress(SluiceError):
                h.run("delete", "pod", name, "--wait=false", "--ignore-not-found", *_grace(grace))
                self._doomed.remove(item)
        return not self._doomed

    def job(self, chance):
        """A plain job, long enough that moves have to wait for it."""
        name = f"plain-{time.time_ns()}"
        script = shlex.quote(_script("/shared/chaos", name, self._length(chance, [5, 20, 40]), 0))
        with contextlib.suppress(SluiceError):
            command = f"sbatch --parsable {self._options} -J {name} -o /dev/null --wrap {script}"
            id_ = h.on(self._controller, command, "lab1", 30)
            self.pieces.append(Piece(name, name, 0, False, time.time(), job_id=id_))

    def queue(self):
        """Slurm's jobs, and apart from them the names of held ones that may not be requeued."""
        lines = h.slurm("squeue -h -o '%j (job %i, %T, on %N, %r)'").splitlines()
        held = {line.split()[0] for line in lines if line.endswith("launch failed requeued held)")}
        held &= {piece.name for piece in self.pieces if not (self._requeue or piece.is_pod)}
        return [line for line in lines if line.split()[0] not in held], held

    def move(self, chance):
        with contextlib.suppress(SluiceError, KeyError):
            if any("move" in host["spec"] for host in h.items("hosts")):
                return
            nodes, workers = h.hosts_in(SLURM), h.hosts_in(KUBERNETES)
            choices = [(host, SLURM) for host in (*h.free_hosts(), *workers)]
            if len(nodes) > _LEAST_NODES:
                choices += [(host, to) for host in nodes for to in (KUBERNETES, None)]
            if choices:
                host, to = chance.choice(sorted(choices, key=str))
                h.patch("host", host, {"spec": {"move": {"id": f"{time.time_ns():x}", "to": to}}})
                self.moves += 1

    def _length(self, chance, choices):
        return min(chance.choice(choices), self._longest)

    def read_witnesses(self):
        for piece in self.pieces:
            file = WITNESSES / piece.name
            written = file.read_text().splitlines() if file.exists() else []
            # Slurm's signal may reach `date` and leave a word with no time.
            lines = [[*line.split(), file.stat().st_mtime][:2] for line in written]
            piece.starts = [float(when) for what, when in lines if what == "start"]
            piece.ends = [float(when) for what, when in lines if what == "end"]


def _grace(seconds):
    return [f"--grace-period={seconds}", *(["--force"] if seconds == 0 else [])]
