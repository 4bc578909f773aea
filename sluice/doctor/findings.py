"""What a check finds, and the bounds that every check runs in."""

import asyncio
import dataclasses
import enum
from collections.abc import Awaitable, Iterable

from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError

_LISTED = 5


class Link(enum.StrEnum):
    CRDS = "crds"
    RBAC = "rbac"
    PROCESSES = "processes"
    CERTIFICATES = "certificates"
    SITES = "sites"
    SSH = "ssh"
    CLOCKS = "clocks"
    BRIDGE = "bridge"
    SPOOL = "spool"
    SLURM = "slurm"


class Verdict(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclasses.dataclass(frozen=True)
class Finding:
    link: Link
    subject: str
    verdict: Verdict
    problem: str = ""
    remedy: str = ""


@dataclasses.dataclass(frozen=True)
class Check:
    link: Link
    subject: str

    def ok(self) -> Finding:
        return Finding(self.link, self.subject, Verdict.OK)

    def warning(self, problem: str, remedy: str) -> Finding:
        return Finding(self.link, self.subject, Verdict.WARNING, problem, remedy)

    def failed(self, problem: str, remedy: str) -> Finding:
        return Finding(self.link, self.subject, Verdict.FAILED, problem, remedy)

    def failed_with(self, message: str, remedy: str) -> Finding:
        """Most of Sluice's messages give the cause, and then their own remedy."""
        problem, _, own = message.rstrip(".").partition(". ")
        return self.failed(f"{problem}.", f"{own}." if own else remedy)

    async def bounded(self, work: Awaitable[list[Finding]], seconds: float) -> list[Finding]:
        """A check that cannot be made has failed: unknown never counts as well."""
        try:
            return await asyncio.wait_for(work, seconds) or [self.ok()]
        except TimeoutError:
            remedy = "Check the network, and for a file system that hangs, or raise --timeout."
            return [self.failed(f"No answer in {seconds:g} s.", remedy)]
        except ApiError as error:
            remedy = "Run this as an admin." if error.status == 403 else "Check the API server."
            return [self.failed(f"Could not check: {error}.", remedy)]
        except SluiceError as error:
            return [self.failed_with(str(error), "Mend that, and run this again.")]


def some(names: Iterable[str]) -> str:
    found = sorted(set(names))
    more = f" and {len(found) - _LISTED} more" if len(found) > _LISTED else ""
    return ", ".join(found[:_LISTED]) + more
