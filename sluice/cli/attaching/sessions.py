"""Keeps a SlurmBridge supplied with shells from this machine, for as long as the login lasts."""

import asyncio
import contextlib
import secrets
import signal
import time
from collections.abc import Callable

from sluice.cli.attaching import guests, talk
from sluice.core import names
from sluice.core.control import tasks
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from vkubelet import main
from vkubelet.attaching import carrying
from vkubelet.attaching.shells import Shell
from vkubelet.bridges import routes

Shells = Callable[[], contextlib.AbstractAsyncContextManager[Shell]]

_LOOK_SECONDS, _RETRY_SECONDS, _LONGEST_PAUSE = 2, 0.5, 10
# A bridge that ends sooner is backed off from.
_STEADY_SECONDS = 30
_PATIENCE_SECONDS = 10


class Session:
    def __init__(self, api: Client, bridge: Key, shells: Shells, *, guest: bool) -> None:
        self._api, self._bridge, self._shells = api, bridge, shells
        self._token = secrets.token_urlsafe(32)
        # Those of the virtual kubelet in this process, while there is one.
        self.own = main.Connections() if guest else None
        self.stop = asyncio.Event()

    @property
    def annotations(self) -> Json:
        return {names.SESSION_ANNOTATION: carrying.digest(self._token)}

    async def hold(self) -> None:
        """Returns when the SlurmBridge is gone. A signal only sets `stop`."""
        self._heed_signals()
        await tasks.first_of(self._supply(), self._until_gone(), self._be_guest())

    async def leave_word(self) -> None:
        """No other virtual kubelet is there to say that this one has gone."""
        body = await self._api.find(SlurmBridge.KIND, self._bridge) if self.own else None
        if body and carrying.admits(body, self._token):
            bridge = SlurmBridge.model_validate(body)
            assert bridge.spec.ssh and bridge.spec.ssh.person, "or it would not admit"
            need = routes.login_needed(bridge.spec.ssh.person)
            bridge.set_condition("Ready", False, need.reason, f"{need}.")
            await self._api.patch_status(SlurmBridge.KIND, self._bridge, bridge.status.to_json())

    def _heed_signals(self) -> None:
        tasks.set_on_signal(self.stop)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.stop.set)

    async def _supply(self) -> None:
        pause = _RETRY_SECONDS
        while True:
            began = time.monotonic()
            async with self._shells() as shell:
                if self.own:
                    await self.own.arrivals.offer(self._bridge, shell)
                else:
                    await self._send(shell)
            steady = time.monotonic() - began > _STEADY_SECONDS
            await asyncio.sleep(pause := _RETRY_SECONDS if steady else pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _send(self, shell: Shell) -> None:
        """The shell waits meanwhile, which keeps the connection from being closed as idle."""
        tell_at = time.monotonic() + _PATIENCE_SECONDS
        while not shell.reader.at_eof():
            try:
                await carrying.send(self._api, self._bridge, self._token, shell)
                return
            except ApiError as error:
                if time.monotonic() > tell_at:
                    tell_at = float("inf")
                    cause = f"{error}. If this lasts, run `sluice doctor`."
                    talk.mark("note", f"Still trying to reach the virtual kubelet. {cause}")
            await asyncio.sleep(_RETRY_SECONDS if tell_at < float("inf") else _LOOK_SECONDS)

    async def _until_gone(self) -> None:
        while True:
            with contextlib.suppress(ApiError):
                body = await self._api.find(SlurmBridge.KIND, self._bridge)
                if body is None:
                    return
                if not carrying.admits(body, self._token):
                    raise SluiceError(f"Another `sluice attach` has taken over {self._bridge}.")
            await asyncio.sleep(_LOOK_SECONDS)

    async def _be_guest(self) -> None:
        if own := self.own:
            await tasks.first_of(self._run_own(own), self._until_installed())
            self.own = None
            own.arrivals.dismiss(self._bridge)
            self._heed_signals()
            talk.mark("note", "Sluice is installed now, and its virtual kubelet takes over.")
        await asyncio.Event().wait()

    async def _run_own(self, own: main.Connections) -> None:
        listener, shard = guests.listener(self._api), guests.shard(self._bridge)
        while True:
            await main.run_as_guest(self._api.credentials, listener, shard, own)
            # It takes the signals for itself, but the cleaning up needs it once more.
            self.stop.set()

    async def _until_installed(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(ApiError):
                if await guests.is_installed(self._api):
                    patch = {"metadata": {"labels": {names.WATCH_FILTER_LABEL: None}}}
                    await self._api.patch(SlurmBridge.KIND, self._bridge, patch)
                    return
