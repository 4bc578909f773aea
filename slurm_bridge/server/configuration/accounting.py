"""Switches slurmdbd and its database, and never while it converts that."""

from __future__ import annotations

import asyncio
import pathlib

from slurm_bridge.server.configuration import daemons
from slurm_bridge.server.prestart import slurmdbd
from slurm_bridge.slurm.errors import Busy, Refusal

FILE = "slurmdbd.conf"


class Accounting:
    def __init__(self, folder: pathlib.Path, state: pathlib.Path) -> None:
        self._folder, self._state = folder, state

    async def require_no_conversion(self) -> None:
        books = self._books()
        if books is None or (books.release and not books.converting):
            return
        if await daemons.listens("slurmdbd"):
            release = books.release or await asyncio.to_thread(slurmdbd.installed_release)
            books.note(release)
        elif books.converting and await daemons.slurmdbd_is_starting():
            raise Busy(
                "The accounting database is being backed up and converted, which can take hours"
            )

    def require_no_obstacle(self) -> None:
        """An upgrade of the packages also starts slurmdbd, and nobody reads its answer."""
        books = self._books()
        if books and books.obstacle:
            raise Refusal(books.obstacle)

    def _books(self) -> slurmdbd.Books | None:
        in_use = (self._folder / FILE).exists()
        return slurmdbd.Books.named_in(self._folder, self._state) if in_use else None

    async def switch(self, *, wanted: bool, local_database: bool) -> None:
        await daemons.stop("slurmdbd", *([] if local_database else ["sluice-mariadb"]))
        if wanted:
            await daemons.prepare_accounting(local_database=local_database)
            await daemons.restart("slurmdbd")
