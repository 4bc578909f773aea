"""Talks to Slurm through slurmrestd."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import commands, descriptions, direct, rest_client, tokens
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Outage

# For how long a submit's answer is still awaited, after its caller has been told of an outage.
# By then its token has expired, so it can no longer become a job.
_LATE_SECONDS = tokens.LIFESPAN + 30
# The last is said of a task that a filter spares.
_HARMLESS = {
    *("No error", "Invalid job id specified", "Job/step already completing or completed"),
    "Cannot signal job",
}
# Each of these hides the base state and those after it, as in squeue.
_FLAGS = (
    *("COMPLETING", "STAGE_OUT", "CONFIGURING", "RESIZING", "EXPEDITING", "REQUEUED"),
    *("REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "STOPPED", "REVOKED", "RESV_DEL_HOLD"),
    "SIGNALING",
)
_NUMBERS = ("array_job_id", "array_task_id", "het_job_id", "het_job_offset")


class Rest(direct.Direct):
    def __init__(self, budget: Budget, url: str, token_file: str = "") -> None:
        super().__init__(budget)
        self._client = rest_client.RestClient(budget, url, token_file)
        self._too_long: set[str] = set()
        self._late: dict[tuple[str, str], asyncio.Task[Any]] = {}

    async def backend(self) -> pb.Backend:
        try:
            detail = f"slurmrestd {await self._client.version()}"
        except (direct.Rejected, direct.Unfit) as error:
            raise Outage(f"slurmrestd at {self._client.url} is of no use: {error}") from None
        for what in sorted(self._too_long):
            detail += f". Its list of {what} is too long, so a command gives that"
        return pb.Backend(name=wellknown.REST, detail=detail)

    async def nodes(self) -> list[pb.Node]:
        await self.budget.spend_requests(1)  # slurmrestd also asks for the partitions.
        try:
            found = await self._list("nodes", "?flags=ALL&flags=FUTURE")
        except (direct.Unfit, direct.Rejected):
            return await super().nodes()
        return commands.parsed(lambda: [node(item) for item in found if item["name"]])

    async def _entries(self, uid: int | None) -> list[direct.Entry]:
        found = await self._list("jobs")
        return commands.parsed(lambda: [entry(j) for j in found if uid in (None, j["user_id"])])

    async def _submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        job = {**descriptions.for_rest(account, options), "script": script}
        if await self._client.version() == "v0.0.41":
            await self._spare_oom_kill_step()
        # A slurmrestd that has stalled may yet submit the job. So a second attempt takes the answer
        # to the first, and no other job is sent until that has come.
        key = (account.name, job["name"])
        silence = Outage(f"slurmrestd at {self._client.url} has not answered a submit yet")
        if (attempt := self._late.get(key)) is None:
            if not all(each.done() for each in self._late.values()):
                raise silence
            call = self._client.call("POST", "job/submit", {"job": job}, account, _LATE_SECONDS)
            attempt = asyncio.create_task(call)
        try:
            await asyncio.wait([attempt], timeout=rest_client.ANSWER_SECONDS)
        finally:
            if not attempt.done() and key not in self._late:
                self._late[key] = attempt
                attempt.add_done_callback(lambda _: self._forget_later(key, attempt))
        if not attempt.done():
            raise silence
        self._forget(key, attempt)
        try:
            return commands.parsed(lambda: str(int(attempt.result()["job_id"])))
        except rest_client.TooLong:
            raise Outage("Cannot read slurmrestd's answer: it is too long") from None

    async def _deliver(self, account: Account, signal: commands.Signal) -> None:
        # Slurm compares the id, but only if it is given the name too.
        request: dict[str, object] = {"user_name": account.name, "user_id": str(account.uid)}
        request["job_name"] = signal.job_name
        request["signal"] = "SIGURG" if signal.urgent else "SIGKILL"
        if signal.urgent:
            request["flags"] = ["BATCH_JOB"]
        if signal.state:
            request["job_state"] = [signal.state]
        if signal.tasks:
            request["jobs"] = list(signal.tasks)
        answer = await self._client.call("DELETE", "jobs/", request, account)
        errors = commands.parsed(lambda: {item["error"]["string"] for item in answer["status"]})
        if errors - _HARMLESS:
            raise direct.Rejected(errors)

    async def _list(self, what: str, query: str = "") -> Any:
        """slurmrestd lists only the whole cluster, in some 9 kB a job. Once is enough of that."""
        if what in self._too_long:
            raise direct.Unfit(what)
        try:
            answer = await self._client.call("GET", f"{what}/{query}")
        except rest_client.TooLong:
            self._too_long.add(what)
            raise
        return commands.parsed(lambda: answer[what])

    def _forget_later(self, key: tuple[str, str], attempt: asyncio.Task[Any]) -> None:
        if not attempt.cancelled() and attempt.exception() is None:
            asyncio.get_running_loop().call_later(_LATE_SECONDS, self._forget, key, attempt)
        else:
            self._forget(key, attempt)

    def _forget(self, key: tuple[str, str], attempt: asyncio.Task[Any]) -> None:
        if self._late.get(key) is attempt:
            del self._late[key]


def entry(job: Mapping[str, Any]) -> direct.Entry:
    states = job["job_state"]
    return {
        **job,
        **{name: _number(job[name]) for name in _NUMBERS},
        "array_task_str": job["array_task_string"],
        "job_state": next((flag for flag in _FLAGS if flag in states), states[0]),
        "state_reason": job["state_description"] or job["state_reason"],
        "start_time": _number(job["start_time"]) or 0,
        "end_time": _number(job["end_time"]) or 0,
        "time_limit": "UNLIMITED" if job["time_limit"]["infinite"] else _number(job["time_limit"]),
    }


def node(item: Mapping[str, Any]) -> pb.Node:
    partly = 0 < item["alloc_cpus"] < item["effective_cpus"]
    return pb.Node(
        name=item["name"],
        address=item["address"],
        states=["MIXED" if partly and state == "ALLOCATED" else state for state in item["state"]],
        reason=item["reason"],
        cpus=item["cpus"],
        memory_mib=item["real_memory"],
        features=item["features"],
        partitions=item["partitions"],
        gpu_types=parsing.gpu_types(item["gres"]),
        weight=item["weight"],
        machine=item.get("architecture") or "",
        kernel=parsing.kernel(item.get("operating_system") or ""),
    )


def _number(field: Mapping[str, Any]) -> int | None:
    return int(field["number"]) if field["set"] else None
