"""Checks a site from its login node, and says what it lacks."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from sluice.core.remote import logins
from sluice.core.resources.bridges import Backend
from sluice.core.resources.kinds import Json
from slurm_bridge.login import survey
from vkubelet.attaching import programs

Level = Literal["ok", "note", "lacking"]

OLDEST_SLURM = (22, 5)
_OLDEST_WITHOUT_COMMANDS = (24, 5)
# The rest of the site's limit is left to the person who owns the account.
_SHARE = 0.75
_ON_NODES: dict[str, tuple[Level, str, str]] = {
    "python": ("lacking", "Python 3.9", "Ask for it, or load it in your login script."),
    "home": ("lacking", "your home folder", "Pass --spool-dir with a folder that all nodes share."),
    "apptainer": ("note", "Apptainer", "Load it in your login script, or pass --uncontained."),
    "namespaces": (
        "note",
        "user namespaces",
        "Containers need them; otherwise pass --uncontained.",
    ),
}


class Finding(NamedTuple):
    level: Level
    text: str


@dataclasses.dataclass(frozen=True)
class Site:
    hops: list[logins.Hop]
    facts: Json
    # For each hop, whether known_hosts has its key.
    vouched: Sequence[bool] = ()
    # The one that the user has asked for.
    backend: Backend | None = None

    @property
    def settings(self) -> dict[str, str]:
        answered, text = self.facts["config"]
        return dict(re.findall(r"^(\w+)\s+= (.*?)\s*$", text, re.MULTILINE)) if answered else {}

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


def visit(hops: Sequence[logins.Hop], wait: int, backend: Backend | None = None) -> Site:
    """`wait` is for how many seconds a job that looks at a compute node may queue."""
    chosen = backend or Backend()
    order = {"wait": wait, "pyslurm": chosen.name == "Pyslurm", "url": chosen.url}
    with (
        logins.log_in(hops) as login,
        programs.start(login, "python3", survey, order, wait + 190) as program,
    ):
        return Site(login.hops, program.answer(), [bool(hop.host_keys) for hop in hops], backend)


def findings(site: Site, *, spool_at_home: bool) -> Iterator[Finding]:
    facts = site.facts
    if facts["uid"] == 0:
        yield Finding("lacking", "Pods never run as root. Attach an ordinary account.")
    if facts["python"]:
        yield Finding("ok", f"The login node has Python 3.9 or later, as {facts['python']}.")
    else:
        yield Finding(
            "lacking", "There is no Python 3.9. Ask for it, or load it in your login script."
        )
    if facts["homeError"]:
        yield Finding(
            "lacking", f"The home folder cannot be written and locked: {facts['homeError']}"
        )
    if facts["missing"]:
        missing = ", ".join(facts["missing"])
        yield Finding(
            "lacking", f"A login shell does not find {missing}. Load Slurm in your login script."
        )
    elif not site.settings:
        yield Finding("lacking", f"slurmctld does not answer: {_words(facts['config'][1])}")
    else:
        yield from _of_slurm(site)
        if site.backend and site.backend.name in ("Pyslurm", "Rest"):
            yield from _of_backend(site, site.backend)
        yield from _of_nodes(facts["node"], spool_at_home)


def _of_slurm(site: Site) -> Iterator[Finding]:
    settings = site.settings
    version = settings.get("SLURM_VERSION", "")
    if _release(version) < OLDEST_SLURM:
        yield Finding("lacking", f"Slurm {version} is too old. Sluice needs 22.05 or later.")
    else:
        yield Finding("ok", f"Slurm {version} answers.")
    accepted, words = site.facts["trial"]
    if not accepted:
        yield Finding(
            "note", f"A job with no options is refused, so pods will need some: {_words(words)}"
        )
    if "slurmdbd" not in settings.get("AccountingStorageType", ""):
        yield Finding("ok", "There is no accounting. Outcomes come from the pods' own records.")
    if "nodes" in settings.get("PrivateData", ""):
        yield Finding("note", "The site hides its nodes, so pods will have no IP address.")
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


def _of_nodes(output: str | None, spool_at_home: bool) -> Iterator[Finding]:
    has = set(re.findall(r"^has:(\w+)", output or "", re.MULTILINE))
    if "node" not in has:
        cause = f": {_words(output)}" if output else "."
        yield Finding("note", f"No compute node was checked{cause}")
        return
    for name, (level, what, remedy) in _ON_NODES.items():
        if name in has:
            yield Finding("ok", f"A compute node has {what}.")
        elif name != "home" or spool_at_home:
            yield Finding(level, f"A compute node lacks {what}. {remedy}")


def _words(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[-300:]
