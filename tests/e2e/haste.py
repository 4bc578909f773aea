"""Shortens two waits that spare large sites, and would add minutes to the tests.

The demo runs before them with the defaults, and attached clusters keep the bridge's.
"""

import contextlib

from sluice.lab import cluster_api, lab, services
from tests.e2e import harness as h

# With it, each object is reconciled once a second at most, and a Machine takes several rounds.
_UNLIMITED = "--feature-gates=ReconcilerRateLimiting=false"
_DROP_INS = "/usr/local/lib/systemd/system/sluice-bridge.service.d"


@contextlib.contextmanager
def applied():
    _switch([_UNLIMITED], "Environment=SLUICE_POLL_SECONDS=1")
    yield
    if lab.is_up():
        _switch([], "")


def _switch(flags, setting):
    for name in services.names():
        if name.startswith("capi-"):
            usual = [word for word in services.command(name) if word != _UNLIMITED]
            services.kill(name)
            services.start(name, usual + flags, namespace=None)
        elif name.startswith("host-") and services.running(name):
            h.on(
                name,
                f"""mkdir -p {_DROP_INS}; printf '[Service]\\n{setting}\\n' >{_DROP_INS}/haste.conf
                if systemctl -q is-active sluice-bridge; then
                  systemctl daemon-reload; systemctl restart sluice-bridge
                fi""",
            )
    cluster_api.wait()
