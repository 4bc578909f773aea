"""The real `sluice manager`. Its SSH logins and Ansible runs go to the simulated hosts."""

import contextlib
import http.client
import json

from capi_provider.hosts import playbooks
from sluice.cli import main
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from tests.simulated import stage

_HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43


def _ask(action, **request):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", stage.SITE_PORT)) as site:
        site.request("POST", f"/{action}", json.dumps(request))
        return json.load(site.getresponse())


def _check(target):
    if not _ask("host", address=target.address)["reachable"]:
        raise SshError("Unreachable", "The simulated host does not answer.")
    return ssh.Findings(_HOST_KEY, _ask("check", address=target.address))


def _play(self, target, request):
    return _ask(address=target.address, **request)


if __name__ == "__main__":
    ssh.check, playbooks.Agents._play = _check, _play
    main.main()
