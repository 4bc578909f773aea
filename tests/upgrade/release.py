"""Runs the last release of Sluice, from this repository's history, in today's lab."""

import contextlib
import sys
from unittest import mock

from sluice.core import shipped
from sluice.lab import commands, kubectl, lab, layout, lived_in, providers, services
from tests.support import ROOT

COMMIT = "961c537"
# The release cannot build a cluster on such hosts. They keep all their admin's other things.
_UNKNOWN_TO_IT = ("FULL_NAME", "SLURM_UNDER_OPT", "PACKAGED_SLURM_CONF", "FIREWALLD")


class Release:
    def __init__(self, folder):
        self.folder = folder
        commands.run("git", "-C", ROOT, "archive", f"--output={folder}/source.tar", COMMIT)
        commands.run("tar", "-xf", "source.tar", cwd=folder)
        self._program = ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "sluice_cli"]

    def sluice(self, *words):
        return commands.run(*self._program, *words, f"--kubeconfig={layout.KUBECONFIG}")

    @contextlib.contextmanager
    def lab(self):
        """A fresh lab that today's Sluice has never run in."""
        with mock.patch.multiple(lived_in, **{trait: set() for trait in _UNKNOWN_TO_IT}):
            lab.down()
            with (
                mock.patch.object(shipped, "CONFIG", self.folder / "config"),
                mock.patch.object(providers, "start", self._start),
            ):
                lab.up()
            yield

    def _start(self):
        for name, *flags in (
            ("manager", f"--work-dir={layout.STATE}/manager", "--parallel-benchmarks=1"),
            ("vkubelet", f"--address={layout.ADDRESS}", f"--cert-dir={layout.PKI}"),
        ):
            kubeconfig = kubectl.account_kubeconfig("sluice-system", f"sluice-{name}")
            services.start(name, [*self._program, name, f"--kubeconfig={kubeconfig}", *flags])
