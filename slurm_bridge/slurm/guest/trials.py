"""Finds out by `sbatch --test-only` why a site refuses a job, and submits what it would take.

Only a refusal leads to trials, so most sites never see one.
"""

from __future__ import annotations

import asyncio
import collections
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Busy, Full, Refusal
from slurm_bridge.slurm.guest import substitutes
from slurm_bridge.slurm.guest.associations import Association
from slurm_bridge.slurm.guest.substitutes import DISPENSABLE, MEMORY, without
from slurm_bridge.slurm.sbatch.checks import Options

# After this long, a job is offered as it is, in case the site has changed its rules.
_KNOWN_SECONDS = 3600
# Jobs that are alike, and refused alike, lead to no more trials for this long.
_FRESH_SECONDS = 60
_MOST_ACCOUNTS = 3
# Of a trial that got past the site's filter, but for which no node is fit or none is up.
NO_NODES = "(none)"
_IDENTITY = ("job-name", "output", "chdir")
_CHOOSE = (
    "Choose one with `sluice attach --account NAME`, with `account` among the defaults in "
    "spec.pods.sbatch, or with the annotation slurm.sluice.dev/account"
)


class Site(Protocol):
    async def send(self, account: Account, options: Mapping[str, str], script: str) -> str:
        """Submit a job with exactly these options."""

    async def try_out(self, account: Account, options: Mapping[str, str]) -> str | None:
        """The job's partition, which is empty if Slurm is busy, or NO_NODES, or None if refused."""

    async def associations(self, user: str, max_age: float) -> Sequence[Association]: ...

    async def default_account(self, user: str) -> str: ...

    async def memory_given(self, cpus: int, partition: str) -> float: ...


@dataclasses.dataclass
class Rules:
    """What is known to hold for one user."""

    account: str = ""
    # The accounts between which the user must choose.
    choices: Sequence[str] = dataclasses.field(default=(), compare=False)
    rejected: frozenset[str] = frozenset()
    # Sites often reject requests for memory only in the partitions that give whole nodes.
    no_memory_in: frozenset[str] = frozenset()
    found_at: float = dataclasses.field(default_factory=time.monotonic, compare=False)

    def rejected_in(self, partition: str) -> frozenset[str]:
        """No job goes without its memory because of a rule that was found in another partition."""
        unsure = self.rejected.issuperset(MEMORY) and partition not in self.no_memory_in
        return self.rejected.difference(MEMORY) if unsure else self.rejected

    def explain(self, user: str) -> list[str]:
        found = substitutes.explain(self.rejected)
        if self.account:
            why = f"the only one that {user} can use"
            found.insert(0, f"The site wants an account named. Jobs name {self.account}, {why}.")
        return [_several(user, self.choices), *found] if self.choices else found


class Submitter:
    def __init__(self, site: Site, on_finding: Callable[[], object]) -> None:
        self._site, self._on_finding = site, on_finding
        self._rules: dict[str, Rules] = {}
        self._turns = collections.defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._studied: dict[object, float] = {}
        self._placed: dict[object, tuple[float, str]] = {}

    def findings(self) -> list[str]:
        texts = (text for user, rules in self._rules.items() for text in rules.explain(user))
        return list(dict.fromkeys(texts))

    async def submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        rules = self._known(account.name, _KNOWN_SECONDS)
        try:
            job = await self._fit(account, options, rules)
        except Refusal:
            # No pod is refused on old knowledge.
            rules = self._known(account.name, _FRESH_SECONDS)
            job = await self._fit(account, options, rules)
        offered = [job]
        while True:
            try:
                answer = await self._site.send(account, job, script)
                break
            except (Refusal, Full) as error:
                rules = await self._reconsider(account, options, job, error)
                if (job := await self._fit(account, options, rules)) in offered:
                    if rules and "partition" in rules.rejected & job.keys():
                        also = "The site also refuses a trial of the job without --partition"
                        raise type(error)(f"{error}. {also}") from error
                    raise
                offered.append(job)
        if rules and rules.choices:  # The user has chosen.
            self._learn(account.name, dataclasses.replace(rules, choices=()))
        return answer

    async def _reconsider(
        self, account: Account, options: Mapping[str, str], refused: Options, error: Exception
    ) -> Rules | None:
        # An account that is merely full is waited for.
        if isinstance(error, Full) and ("account" in options or not await self._is_barred(account)):
            return self._rules.get(account.name)
        async with self._turns[account.name]:
            # Another job may have found the cause meanwhile.
            rules = self._rules.get(account.name)
            if await self._fit(account, options, rules) == refused:
                await self._study(account, options, error)
        rules = self._rules.get(account.name)
        if rules and rules.choices and "account" not in options:
            raise Refusal(f"{error}. {_several(account.name, rules.choices)}") from error
        return rules

    async def _is_barred(self, account: Account) -> bool:
        """Some sites give everyone a default account that is allowed no job."""
        found = await self._site.associations(account.name, _FRESH_SECONDS)
        barred = {item.account for item in found} - _open_accounts(found)
        named = self._rules.get(account.name, Rules()).account
        return bool(barred) and (named or await self._site.default_account(account.name)) in barred

    def _known(self, user: str, max_age: float) -> Rules | None:
        if user in self._rules and time.monotonic() - self._rules[user].found_at > max_age:
            del self._rules[user]
            self._on_finding()
        return self._rules.get(user)

    def _learn(self, user: str, rules: Rules) -> None:
        self._rules[user] = rules
        self._on_finding()

    async def _fit(
        self, account: Account, options: Mapping[str, str], rules: Rules | None
    ) -> Options:
        if rules is None:
            return dict(options)
        partition = options.get("partition", "")
        job = substitutes.apply(_charged(options, rules.account), rules.rejected_in(partition))
        if partition and "partition" in rules.rejected:
            chosen = await self._where(account, without(job, ["partition"]))
            if chosen is None:  # A job may be taken where its trial was not, and run anywhere.
                return job
            if not chosen:
                raise Busy("The site rejects --partition, and cannot say now which it would choose")
            if chosen not in partition.split(","):
                other = "has no node for the job" if chosen == NO_NODES else f"chooses {chosen}"
                raise Refusal(
                    f"The site rejects --partition. The pod selects {partition}, but the site "
                    f"{other}. Select no partition."
                )
            del job["partition"]
        if MEMORY.keys() & options.keys() and not MEMORY.keys() & job.keys():
            partition = partition or await self._where(account, job) or ""
            given = await self._site.memory_given(substitutes.cpus_per_node(job), partition)
            asked = substitutes.memory_asked(options)
            # To Slurm, zero means all that the node has.
            if given < (asked or float("inf")):
                raise Refusal(
                    f"The site rejects --mem and --mem-per-cpu, and would give this job "
                    f"{given:.0f} MiB on each node in place of {asked or 'all'}. Ask for more "
                    "CPUs, or for less memory."
                )
        return job

    async def _where(self, account: Account, options: Options) -> str | None:
        """As a trial says. Jobs that are alike share one."""
        job, now = without(options, _IDENTITY), time.monotonic()
        case = _case(account, job)
        self._placed = {k: v for k, v in self._placed.items() if now - v[0] < _FRESH_SECONDS}
        if case in self._placed:
            return self._placed[case][1]
        chosen = await self._site.try_out(account, job)
        if chosen and chosen != NO_NODES:
            self._placed[case] = (now, chosen)
        return chosen

    async def _study(self, account: Account, options: Mapping[str, str], error: Exception) -> None:
        job, now = without(options, _IDENTITY), time.monotonic()
        case = (_case(account, job), str(error))
        self._studied = {k: at for k, at in self._studied.items() if now - at < _FRESH_SECONDS}
        if case in self._studied:
            return
        study = _Study(self._site, account, self._rules.get(account.name) or Rules())
        rules = await study.run(job, barred=isinstance(error, Full))
        if rules is None or rules.choices:
            self._studied[case] = time.monotonic()
        if rules:
            self._learn(account.name, rules)


class _Study:
    """First finds a plain form of the job that the site takes, and then adds to that."""

    def __init__(self, site: Site, account: Account, known: Rules) -> None:
        self._site, self._account = site, account
        self._rules = dataclasses.replace(known, choices=(), found_at=time.monotonic())
        self._known = known
        self._has_nodes = False

    async def run(self, job: Options, *, barred: bool) -> Rules | None:
        """None if nothing new has been found."""
        plain, rules = without(job, [*DISPENSABLE, *MEMORY]), self._rules
        taken = None if barred else await self._taken(_charged(plain, rules.account))
        if taken is None and "account" not in job:
            taken = await self._find_account(plain, barred=barred)
        if taken is not None:
            await self._find_rejected(taken, job)
            # A site that has begun to refuse every job would seem to reject every option.
            if rules.rejected - self._known.rejected and not await self._passes(taken):
                return None
            if MEMORY.keys() & job.keys() and rules.rejected.issuperset(MEMORY):
                rules.no_memory_in |= {job.get("partition", "")}
        return rules if rules != self._known or rules.choices else None

    async def _find_account(self, plain: Options, *, barred: bool) -> Options | None:
        """Of several it takes none, as that which alone suits this job would pay for all."""
        usual = self._rules.account
        names = sorted(_open_accounts(await self._site.associations(self._account.name, 0)))
        small = {k: v for k, v in plain.items() if k in ("constraint", "qos")} | {"time": "1"}
        # Where the usual account works, the job is refused for another cause.
        if len(names) > 1 and not barred and await self._passes(_charged(small, usual)):
            return None
        for name in [name for name in names if name != usual][:_MOST_ACCOUNTS]:
            if (taken := await self._taken(_charged(plain, name))) is None:
                continue
            if len(names) == 1:
                self._rules.account = name
                return taken
            self._rules.account, self._rules.choices = "", names
            break
        return None

    async def _taken(self, plain: Options) -> Options | None:
        """The job in a form that the site takes, with the same GPUs and in the same partition."""
        forms = substitutes.gpu_forms(plain) or {"": plain}
        for dropped in ([], ["partition"]) if "partition" in plain else ([],):
            for place, form in enumerate(forms.values()):
                form = without(form, dropped)
                chosen = await self._site.try_out(self._account, form)
                if chosen is None:
                    continue
                if dropped and chosen not in plain["partition"].split(","):
                    return None
                # A limit on the number of GPUs is not to be got round.
                if place and await self._passes(without(substitutes.with_one_gpu(plain), dropped)):
                    return None
                self._has_nodes = chosen != NO_NODES
                self._rules.rejected |= {*dropped, *list(forms)[:place]}
                return form
        return None

    async def _find_rejected(self, taken: Options, job: Options) -> None:
        """By harmless values, so that a limit on a value is not taken for a ban on its option."""
        doubts = {k: v for k, v in (DISPENSABLE | MEMORY).items() if k in job}
        if not doubts or await self._passes(taken | doubts):
            self._rules.rejected -= frozenset(doubts)
            return
        for name, value in doubts.items():
            await self._judge(taken, name, value)
        if self._rules.rejected & doubts.keys() & MEMORY.keys():
            for name in MEMORY.keys() - doubts.keys():
                await self._judge(taken, name, MEMORY[name])

    async def _judge(self, taken: Options, name: str, value: str) -> None:
        self._rules.rejected -= {name}
        if not await self._passes(taken | {name: value}):
            self._rules.rejected |= {name}

    async def _passes(self, job: Options) -> bool:
        """Nodes that declare no memory are some sites' way of rejecting a request for it."""
        chosen = await self._site.try_out(self._account, job)
        return chosen is not None and not (chosen == NO_NODES and self._has_nodes)


def _case(account: Account, job: Options) -> object:
    return (account.name, *sorted(without(job, ["comment"]).items()))


def _open_accounts(found: Sequence[Association]) -> set[str]:
    return {item.account for item in found if not item.barred}


def _charged(options: Mapping[str, str], account: str) -> Options:
    return {"account": account, **options} if account else dict(options)


def _several(user: str, accounts: Sequence[str]) -> str:
    return f"The site wants an account named, and {user} has {', '.join(accounts)}. {_CHOOSE}."
