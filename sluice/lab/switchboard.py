"""Connects the emulated BMCs, and magic packets, to the hosts that they really stop and start."""

import logging
import socket
import threading

from sushy_tools import error
from sushy_tools.emulator import main as sushy
from sushy_tools.emulator.resources.systems import base
from werkzeug import serving

from sluice.lab import bmcs, hosts, layout, services

log = logging.getLogger(__name__)


class Switchboard:
    def __init__(self, count: int) -> None:
        self.by_uuid = {str(layout.host_uuid(i)): layout.host_name(i) for i in range(count)}
        macs = (bytes.fromhex(layout.host_mac(i).replace(":", "")) for i in range(count))
        self._by_packet = {
            b"\xff" * 6 + mac * 16: layout.host_name(i) for i, mac in enumerate(macs)
        }
        self._locks = {name: threading.Lock() for name in self.by_uuid.values()}

    def is_on(self, name: str) -> bool:
        with self._locks[name]:
            return services.running(name)

    def switch(self, name: str, by: str, *states: bool) -> None:
        with self._locks[name]:
            for on in states:
                if on != services.running(name):
                    log.info("%s %s by %s", name, "on" if on else "cut", by)
                    (services.resume if on else hosts.cut_power)(name)

    def hear_packets(self, listener: socket.socket) -> None:
        while True:
            if name := self._by_packet.get(listener.recv(1024)):
                self.switch(name, "wol", True)

    def answer_ipmi(self, link: socket.socket) -> None:
        match link.makefile().readline(100).split():
            case [name, "get", "power"]:
                link.sendall(f"power:{self.is_on(name):d}\n".encode())
            case [name, "set", "power", value]:
                self.switch(name, "ipmi", value == "1")


class Systems(base.AbstractSystemsDriver):  # type: ignore[misc]
    """sushy-tools' back end for the lab's hosts."""

    driver = "lab"

    def __init__(self, board: Switchboard) -> None:
        self._board = board

    @property
    def systems(self) -> list[str]:
        return list(self._board.by_uuid)

    def uuid(self, identity: str) -> str:
        self.name(identity)
        return identity

    def name(self, identity: str) -> str:
        if identity not in self._board.by_uuid:
            raise error.NotFound(f"The lab has no system {identity}")
        return self._board.by_uuid[identity]

    def get_power_state(self, identity: str) -> str:
        return "On" if self._board.is_on(self.name(identity)) else "Off"

    def set_power_state(self, identity: str, state: str) -> None:
        steps = {"On": [True], "ForceOff": [False], "ForceRestart": [False, True]}
        if state not in steps:
            raise error.NotSupportedError(f"The lab's hosts cannot do {state}")
        self._board.switch(self.name(identity), "redfish", *steps[state])

    def get_boot_device(self, identity: str) -> str:
        return "Hdd"

    def set_boot_device(self, identity: str, boot_source: str) -> None:
        raise error.NotSupportedError("The lab's hosts boot only from their disks")


def main(count: str, certificate: str, key: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    board = Switchboard(int(count))
    # sushy-tools has no setting for a back end that is not one of its own.
    sushy.Application.systems = Systems(board)
    settings = {"AUTH_FILE": f"{bmcs.FOLDER}/logins", "STATE_DIR": str(bmcs.FOLDER)}
    sushy.app.configure(extra_config={f"SUSHY_EMULATOR_{k}": v for k, v in settings.items()})
    redfish = serving.make_server(
        layout.ADDRESS, layout.REDFISH_PORT, sushy.app, True, ssl_context=(certificate, key)
    )
    threading.Thread(target=redfish.serve_forever, args=[3600], daemon=True).start()
    packets = socket.socket(type=socket.SOCK_DGRAM)
    packets.bind(("", bmcs.WAKE_PORT))
    threading.Thread(target=board.hear_packets, args=[packets], daemon=True).start()
    with socket.create_server(("127.0.0.1", bmcs.SWITCH_PORT)) as server:
        while True:
            with server.accept()[0] as link:
                board.answer_ipmi(link)
