"""The claim as the host itself records it. This record outlives the manager and any reboot."""

from __future__ import annotations

import contextlib
import fcntl
import pathlib
from collections.abc import Iterator

from sluice.agent import facts, system

VERSION = 1
FOLDER = facts.CLAIM_FILE.parent
PLAN = FOLDER / "plan.json"
BASELINE = FOLDER / "baseline.json"
STARTED = FOLDER / "started"
RESULT = FOLDER / "result.json"
OUTPUT = FOLDER / "bootstrap.log"
# What must outlast a claim, in a folder for each, until the admin deletes it.
KEPT = FOLDER.parent / "kept"
RUN_FOLDER = pathlib.Path("/run/sluice")
BOOTSTRAP_UNIT = "sluice-bootstrap.service"

_ENDED = FOLDER.parent / "ended-claims.json"
_REMEMBERED = 100


@contextlib.contextmanager
def lock(name: str, *, wait: bool = True) -> Iterator[None]:
    """Raises BlockingIOError if the lock is held and `wait` is false."""
    RUN_FOLDER.mkdir(mode=0o700, exist_ok=True)
    with (RUN_FOLDER / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def require_known_version() -> None:
    if system.load(facts.CLAIM_FILE, {}).get("version", VERSION) != VERSION:
        raise OSError("the host was claimed by a newer Sluice; upgrade Sluice again")


def prepare() -> None:
    """Make an empty folder for a claim that `begin` will then make real."""
    if not FOLDER.parent.exists():
        FOLDER.parent.mkdir()
        FOLDER.parent.chmod(0o755)
    system.remove(FOLDER)
    FOLDER.mkdir(mode=0o700)


def begin(claim: str) -> None:
    system.save(facts.CLAIM_FILE, {"version": VERSION, "id": claim})


def has_ended(claim: str) -> bool:
    return claim in system.load(_ENDED, [])


def end(claim: str) -> None:
    """Remember the id, so that a bootstrap request that was delayed is refused."""
    if facts.claim_id() is None:
        prepare()
    system.save(_ENDED, [*system.load(_ENDED, []), claim][-_REMEMBERED:])
    if facts.claim_id() in (None, claim):
        facts.CLAIM_FILE.unlink(missing_ok=True)
        system.remove(FOLDER)


def keep(path: pathlib.Path, kept: pathlib.Path, *, move: bool = True) -> None:
    """Put something into the folder that only root can enter, and that cleaning leaves."""
    KEPT.mkdir(mode=0o700, exist_ok=True)
    kept.parent.mkdir(parents=True, exist_ok=True)
    program = ("mv", "--backup=numbered") if move else ("cp", "--archive")
    system.require(*program, "--no-target-directory", "--", str(path), str(kept))
