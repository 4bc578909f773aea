"""Makes requests of slurmrestd, with an account's token. It follows no redirect and no proxy."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import http.client
import json
import os
import re
import socket
import urllib.parse
from typing import Any

from slurm_bridge.runner import threads
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.backends import commands, direct
from slurm_bridge.slurm.backends.tokens import Tokens
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Outage

# Slurm 24.05 has the last, which is the first that can signal jobs by name.
VERSIONS = ("v0.0.44", "v0.0.43", "v0.0.42", "v0.0.41")
MAX_BYTES = 16 << 20
ANSWER_SECONDS = 30
_CONNECT_SECONDS = 10
_UNAUTHORIZED = (401, 511)


class TooLong(direct.Unfit):
    """The answer has more than MAX_BYTES."""


class RestClient:
    def __init__(self, budget: Budget, url: str, token_file: str) -> None:
        if not re.fullmatch(r"(https?://[^/@]|unix:/)[!-?A-~]+", url):
            raise ValueError(
                "Give slurmrestd's URL as https://HOST:PORT, http://... or unix:/PATH."
            )
        self.url = url
        self._budget = budget
        self._tokens = Tokens(budget, token_file)
        self._version = ""

    async def version(self) -> str:
        """The newest version of the API that both sides have."""
        for version in () if self._version else VERSIONS:
            status, data = await self._exchange("GET", f"{version}/ping/", None, None)
            if status != 404:
                self._require_cluster(self._read(status, data))
                self._version = version
                break
        if not self._version:
            raise Outage(
                f"{self.url} offers none of the API's versions {VERSIONS[-1]} to {VERSIONS[0]}. "
                "Check the URL or, before Slurm 24.05, use the commands"
            )
        return self._version

    def _require_cluster(self, answer: Any) -> None:
        """Or jobs would go to one cluster, and the commands look for them in another."""
        wanted = commands.chosen_cluster()
        served = wanted and commands.parsed(lambda: answer["meta"]["slurm"]["cluster"])
        if served != wanted:
            raise Outage(
                f"{self.url} serves the cluster {served}, not {wanted}. Give that one's "
                "slurmrestd, or use the commands"
            )

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        account: Account | None = None,
        patience: float = ANSWER_SECONDS,
    ) -> Any:
        path = f"{await self.version()}/{path}"
        status, data = await self._exchange(method, path, body, account, patience)
        if status == 404:  # slurmrestd has been upgraded.
            self._version = ""
        return self._read(status, data)

    async def _exchange(
        self,
        method: str,
        path: str,
        body: object,
        account: Account | None,
        patience: float = ANSWER_SECONDS,
    ) -> tuple[int, bytes]:
        token = await self._tokens.of(account)
        headers = {
            # With the name, not even root's token can act as anyone but the account.
            "X-SLURM-USER-NAME": account.name if account else direct.user_name(os.geteuid()),
            "X-SLURM-USER-TOKEN": token,
            "Accept": "application/json",
            "Content-Type": "application/json",
        }
        text = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        await self._budget.spend_requests(1)
        # Not in asyncio's own few threads, which a silent slurmrestd would use up.
        outcome: concurrent.futures.Future[tuple[int, bytes]] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def send() -> None:
            try:
                outcome.set_result(self._send(method, path, text, headers, patience))
            except Exception as error:
                outcome.set_exception(error)

        threads.start(send)
        try:
            status, data = await asyncio.wait_for(asyncio.wrap_future(outcome), patience)
        except (OSError, ValueError, http.client.HTTPException, asyncio.TimeoutError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Outage(f"slurmrestd at {self.url} does not answer: {cause}") from None
        if status in _UNAUTHORIZED:
            self._tokens.discard(account)
        return status, data.replace(token.encode(), b"[token]")

    def _send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], patience: float
    ) -> tuple[int, bytes]:
        url = urllib.parse.urlsplit(self.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(kind(url.netloc or "localhost", timeout=_CONNECT_SECONDS)) as link:
            if url.scheme == "unix":
                link.sock, prefix = socket.socket(socket.AF_UNIX), ""
                link.sock.settimeout(_CONNECT_SECONDS)
                link.sock.connect(url.path)
            else:
                prefix = url.path.rstrip("/")
                link.connect()
            link.sock.settimeout(patience)
            link.request(method, f"{prefix}/slurm/{path}", body, headers)
            response = link.getresponse()
            return response.status, response.read(MAX_BYTES + 1)

    def _read(self, status: int, data: bytes) -> Any:
        if status in _UNAUTHORIZED:
            raise Outage(
                f"slurmrestd at {self.url} does not accept the token. Check that it has not "
                "expired, and is this account's on this cluster"
            )
        if len(data) > MAX_BYTES:
            raise TooLong
        try:
            answer = json.loads(data.decode(errors="replace"))
            errors = [str(error["error"] or error["description"]) for error in answer["errors"]]
        except (ValueError, LookupError, TypeError, RecursionError):
            # Such as a proxy's page, which says nothing of what Slurm has done.
            raise Outage(f"{self.url} answers HTTP {status}, and not as slurmrestd does") from None
        # A job that is held, or must wait, comes with both an id and an error.
        if errors and not answer.get("job_id"):
            raise direct.failure("; ".join(errors)[:800])
        return answer
