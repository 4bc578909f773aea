"""What the commands that change the pool share: dry runs, diffs, a log of steps, and rollback."""

import asyncio
import contextlib
import logging
import pathlib
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from sluice.cli import options, tables
from sluice.core import local_lab

if TYPE_CHECKING:
    from sluice.registration.transactions import Transaction

T = TypeVar("T")

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show a diff, and change nothing.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show each step, and the diff.")]
KeySecret = Annotated[
    str | None,
    typer.Option(help="The Secret with the SSH key. By default the other Hosts', or pool-key."),
]
Identity = Annotated[
    pathlib.Path | None, typer.Option(help="A private key to store, if that Secret is new.")
]
Labels = Annotated[list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE")]
Site = Annotated[str | None, typer.Option(help="The failure domain.")]


class Command:
    def __init__(self, kubeconfig: options.Kubeconfig, *, dry_run: bool, verbose: bool) -> None:

        self.dry_run, self._verbose = dry_run, verbose
        self.credentials = options.credentials(kubeconfig)
        self.in_lab = local_lab.serves(self.credentials.server)
        log = logging.getLogger("sluice.registration")
        log.handlers, log.propagate = [_Printer()], False
        log.setLevel(logging.INFO if verbose else logging.WARNING)
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)

    def run(self, work: Callable[["Transaction"], Awaitable[T]]) -> T:
        from sluice.core.kube.client import Client
        from sluice.registration.transactions import Transaction

        async def transact() -> T:
            # These end the work as Ctrl-C does, which leaves time to undo it.
            task = asyncio.current_task()
            assert task is not None

            def stop() -> None:
                # A closed terminal can send SIGHUP twice, and the second would end the rollback.
                if not task.cancelling():
                    task.cancel()

            for number in (signal.SIGTERM, signal.SIGHUP):
                # As under nohup.
                if signal.getsignal(number) is not signal.SIG_IGN:
                    asyncio.get_running_loop().add_signal_handler(number, stop)
            async with (
                Client(self.credentials) as api,
                Transaction(api, dry_run=self.dry_run, show=self._show) as transaction,
            ):
                return await work(transaction)

        try:
            return asyncio.run(transact())
        except (KeyboardInterrupt, asyncio.CancelledError):
            raise typer.Exit(130) from None

    def report(self, did: str, would: str, names: Sequence[str]) -> None:
        from ClusterShell import NodeSet

        folded = NodeSet.NodeSet.fromlist(names, resolver=NodeSet.RESOLVER_NOGROUP)
        print(f"{would if self.dry_run else did} {folded or 'nothing'}.")

    def _show(self, diff: str) -> None:
        if diff and (self.dry_run or self._verbose):
            print(diff, flush=True)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        # A terminal that has hung up must not stop a rollback.
        with contextlib.suppress(OSError):
            print(f"sluice: {warning}{tables.printable(record.getMessage())}", file=sys.stderr)


def login(user: str, address: str, port: int) -> str:
    host = f"[{address}]" if ":" in address else address
    return f"{user}@{host}" if port == 22 else f"{user}@{host}:{port}"
