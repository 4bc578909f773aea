"""Checks a site from its login node, and says what it lacks."""

import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from sluice.core.resources.bridges import Backend
from sluice.core.resources.kinds import Json
from slurm_bridge.login import survey
from vkubelet.attaching import programs
from vkubelet.attaching.shells import Shell

Level = Literal["ok", "note", "lacking"]

OLDEST_SLURM = (22, 5)
_OLDEST_WITHOUT_COMMANDS = (24, 5)
# The rest of the site's limit is left to the person who owns the account.
_SHARE = 0.75
# One image for machine learning would fill less.
_SMALL_HOME_BYTES = 20 << 30


class Finding(NamedTuple):
    level: Level
    text: str


@dataclasses.dataclass(frozen=True)
class Site:
    facts: Json
    # The one that the user has asked for.
    backend: Backend | None = None

    @property
    def settings(self) -> dict[str, str]:
        answered, text = self.facts["config"]
        return dict(re.findall(r"^(\w+)\s+= (.*?)\s*$", text, re.MULTILINE)) if answered else {}

    @property
    def identity(self) -> str:
        return f"{self.facts['account']}@{self.settings.get('ClusterName')}/{self.facts['mark']}"

    @property
    def has_small_home(self) -> bool:
        return bool(self.facts["homeFree"] < _SMALL_HOME_BYTES)

    @property
    def roomier_spool(self) -> str:
        """A folder on the site's scratch, if the home is small and that is not."""
        scratch = self.facts["scratch"].rstrip("/")
        better = self.has_small_home and self.facts["scratchFree"] > 2 * self.facts["homeFree"]
        plain = re.fullmatch(r"(/[-\w.+@]+)+", scratch + self.facts["home"], re.ASCII)
        return f"{scratch}/sluice" if better and plain else ""

    def trial_spool(self, spool: str | None, name: str) -> str:
        """Within the true spool or beside it, and never that itself, as it is removed whole."""
        if spool and not self.facts["spoolExists"]:
            spool = posixpath.dirname(spool)
        return posixpath.join(spool or self.facts["home"], f".{name}")

    @property
    def requests_per_minute(self) -> int | None:
        words = self.settings.get("SlurmctldParameters", "").lower().split(",")
        given = {name: value for name, _, value in (word.strip().partition("=") for word in words)}
        if "rl_enable" not in given:
            return None
        rate, period = (given.get(f"rl_refill_{name}", "") for name in ("rate", "period"))
        per_second = (int(rate) if rate.isdecimal() else 2) / max(
            1, int(period) if period.isdecimal() else 1
        )
        return max(6, int(60 * per_second * _SHARE))


async def visit(
    shell: Shell,
    *,
    python: str,
    modules: Sequence[str],
    cluster: str | None,
    backend: Backend | None,
    spool_dir: str,
    may_write: bool,
) -> Site:
    chosen = backend or Backend()
    order: Json = {"pyslurm": chosen.name == "Pyslurm", "url": chosen.url, "cluster": cluster}
    order |= {"spoolDir": spool_dir, "mark": may_write}
    # A path is somebody's choice. A bare name is an earlier survey's, and a module may change it.
    order["python"] = python if "/" in python else ""
    return Site(await programs.start(shell, "python3", modules, survey, order), backend)


def findings(site: Site, *, spool_at_home: bool) -> Iterator[Finding]:
    facts = site.facts
    if facts["uid"] == 0:
        yield Finding("lacking", "Pods never run as root. Attach an ordinary account.")
    if facts["python"]:
        yield Finding("ok", f"The login node has Python 3.9 or later, as {facts['python']}.")
    else:
        yield Finding(
            "lacking", "There is no Python 3.9. Name a module that has it, with --module."
        )
    if facts["homeError"]:
        yield Finding("lacking", f"The home folder cannot be written: {facts['homeError']}")
    elif spool_at_home and site.has_small_home:
        room = f"The home folder has only {facts['homeFree'] / 2**30:.1f} GiB free"
        yield Finding("note", f"{room}, and images go there. Pass --spool-dir with a larger one.")
    if facts["missing"]:
        missing = ", ".join(facts["missing"])
        yield Finding(
            "lacking", f"A login shell does not find {missing}. Name Slurm's module with --module."
        )
    elif not site.settings:
        yield Finding("lacking", f"slurmctld does not answer: {_words(facts['config'][1])}")
    else:
        yield from _of_slurm(site)
        if site.backend and site.backend.name in ("Pyslurm", "Rest"):
            yield from _of_backend(site, site.backend)


def _of_slurm(site: Site) -> Iterator[Finding]:
    settings = site.settings
    version = settings.get("SLURM_VERSION", "")
    if _release(version) < OLDEST_SLURM:
        yield Finding("lacking", f"Slurm {version} is too old. Sluice needs 22.05 or later.")
    else:
        yield Finding("ok", f"Slurm {version} answers.")
    if "slurmdbd" not in settings.get("AccountingStorageType", ""):
        yield Finding("ok", "There is no accounting. Outcomes come from the pods' own records.")
    if limit := site.requests_per_minute:
        yield Finding("ok", f"The site limits requests. Sluice will make at most {limit} a minute.")


def _of_backend(site: Site, backend: Backend) -> Iterator[Finding]:
    version = site.settings.get("SLURM_VERSION", "")
    if _release(version) < _OLDEST_WITHOUT_COMMANDS:
        yield Finding("lacking", f"{backend.name} needs Slurm 24.05. Pass --backend commands.")
    elif backend.url:
        yield from _of_slurmrestd(site, backend.url)
    else:
        imports, text = site.facts["pyslurm"]
        if imports and _release(text) == _release(version):
            yield Finding("ok", f"pyslurm {_words(text)} matches.")
        else:
            advice = "Build it against the site's Slurm, or pass --backend auto"
            yield Finding("lacking", f"No pyslurm matches. {advice}. Python says: {_words(text)}")
    yield Finding(
        "note",
        "This back end goes around sbatch, and so around any wrapper, cli_filter or SPANK option. "
        "Check that the site allows that.",
    )


def _of_slurmrestd(site: Site, url: str) -> Iterator[Finding]:
    if "auth/jwt" not in site.settings.get("AuthAltTypes", ""):
        yield Finding("lacking", "Slurm accepts no tokens. Ask for AuthAltTypes=auth/jwt.")
    if error := site.facts["restError"]:
        yield Finding("lacking", f"The login node cannot reach {url}: {_words(error)}")
    else:
        yield Finding("ok", f"The login node reaches {url}.")
    if url.startswith("http:"):
        yield Finding("note", "Tokens will travel in the clear. Prefer https:// or unix:.")


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _words(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[-300:]
