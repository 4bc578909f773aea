"""Runs the gateway: its session with the directory, and connections in both directions."""

import contextlib
import errno
import ipaddress
import json
import logging
import pathlib
import signal
import socket
import sys
import time

from slurm_bridge.runner import linux, threads, workers
from slurm_bridge.runner.network import answering, dialing, lines, relaying
from slurm_bridge.runner.network.lines import Address, Json
from slurm_bridge.runner.network.packets import Packet
from slurm_bridge.runner.network.session import Session
from vkubelet.gateway import arrivals, conntrack
from vkubelet.gateway.diversions import Diversions

MAX_CONNECTIONS, _MAX_PENDING = 10000, 512
_CONNECT_SECONDS, _DIRECTORY_SECONDS = 8, 2
_PING_SECONDS, _RETRY_SECONDS = 2.0, 0.5
log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, address: str, directory: str, key_file: str, pod_addresses: str) -> None:
        self._address, self._directory, self._key_file = address, directory, pathlib.Path(key_file)
        self._key = self._key_file.read_text()
        self._listener = socket.create_server((address, lines.GATEWAY_PORT), backlog=4096)
        self._arrivals = arrivals.Arrivals(ipaddress.IPv4Network(pod_addresses))
        self._diversions = Diversions(self._arrivals.namespace)
        self._session = Session(self._open_session, lambda _: None, None)
        self._dialer = dialing.Dialer(self._session, self._line_to_directory)
        self._pending: set[tuple[Address, Address]] = set()

    def run(self) -> None:
        linux.allow_all_files()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        threads.start(answering.serve, self._listener, self._take, MAX_CONNECTIONS)
        threads.start(self._stay_in_touch)
        try:
            self._take_arrivals()
        finally:
            self._diversions.remove_all()

    def _take_arrivals(self) -> None:
        while True:
            syn = self._arrivals.next()
            # A caller that gets no answer tries again.
            if syn[1:3] not in self._pending and len(self._pending) < _MAX_PENDING:
                self._pending.add(syn[1:3])
                try:
                    workers.run(self._pass_on, syn)
                except OSError:
                    self._pending.discard(syn[1:3])

    def _stay_in_touch(self) -> None:
        told = ""
        while True:
            try:
                guarded = self._session.ask({"type": "ping"}).get("guarded", ())
                self._diversions.keep({(host, port) for host, port in guarded})
                news, pause = "answers", _PING_SECONDS
            except OSError as error:
                news, pause = f"does not answer: {error}", _RETRY_SECONDS
            if news != told:
                log.warning("The directory at %s %s", self._directory, told := news)
            time.sleep(pause)

    def _open_session(self) -> socket.socket:
        self._key, ticket = self._key_file.read_text(), json.dumps({"gateway": self._address})
        secret = lines.sign(self._key, ticket)
        return dialing.show(self._line_to_directory(), ticket, secret, session=True)

    def _line_to_directory(self) -> socket.socket:
        """Its name has an address for each replica, and only the one that leads listens."""
        try:
            line = socket.create_connection(
                (self._directory, lines.DIRECTORY_PORT), _DIRECTORY_SECONDS
            )
        except OSError as error:
            raise lines.BadLine(str(error)) from None
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return line

    def _pass_on(self, syn: Packet) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            try:
                question = {"to": syn.destination, "source": conntrack.caller_of(syn)}
                line = stack.enter_context(self._dialer.connect(question))
                inner = self._arrivals.accept(syn)
            except OSError as error:
                if error.errno == errno.ECONNREFUSED:
                    self._arrivals.refuse(syn)
                raise
            finally:
                self._pending.discard(syn[1:3])
            relaying.keep_alive(inner)
            relaying.relay(inner, line)

    def _take(self, line: socket.socket) -> None:
        call = lines.Call(first := lines.receive(line))
        if call.ticket.get("gateway") != self._address or "to" not in call.ticket:
            # Compute nodes may reach this node, and not its pods. The directory checks the ticket.
            with self._line_to_directory() as onward:
                onward.sendall(lines.encode(first))
                relaying.relay(onward, line)
        elif inner := answering.answer(line, call, self._key, self._connect):
            relaying.keep_alive(inner)
            relaying.relay(inner, line)

    def _connect(self, ticket: Json) -> socket.socket:
        to = (ticket["to"][0], ticket["to"][1])
        if ticket["source"]:
            return self._arrivals.namespace.connect(ticket["source"], to, arrivals.MARK)
        return dialing.dial(to, socket.AF_INET, _CONNECT_SECONDS)
