"""The real manager, with its real RBAC rules, on a throwaway API server. It needs no lab."""

import contextlib
import json
import pathlib
import subprocess
import sys

import yaml

from sluice.lab import commands, scratch
from sluice.lab.build import programs

_CONFIG = pathlib.Path(__file__).parents[2] / "config"


class LoneManager:
    def __init__(self, kubeconfig, folder):
        self.admin, self._folder, self._process = kubeconfig, folder, None
        self.log = folder / "manager.log"
        cluster_api = programs.cluster_api() / "core/crd/bases"
        self.kubectl("create", "namespace", "sluice-system")
        for source in (cluster_api, _CONFIG / "crd", _CONFIG / "rbac/manager.yaml"):
            self.kubectl("create", f"--filename={source}")
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")
        token = self.kubectl("create", "token", "sluice-manager", "--namespace=sluice-system")
        settings = yaml.safe_load(kubeconfig.read_text())
        settings["users"][0]["user"] = {"token": token.strip()}
        (folder / "kubeconfig").write_text(yaml.safe_dump(settings))

    def kubectl(self, *words, stdin=None):
        flags = (f"--kubeconfig={self.admin}", f"--cache-dir={self._folder}/kubectl")
        program = programs.kubernetes() / "kubectl"
        return commands.run(program, *flags, *words, stdin=stdin, timeout=200)

    def create(self, *bodies):
        listed = {"apiVersion": "v1", "kind": "List", "items": bodies}
        self.kubectl("create", "--filename=-", stdin=json.dumps(listed))

    def get(self, model, name):
        return model.model_validate_json(self.kubectl("get", model.KIND.plural, name, "-o=json"))

    def start(self):
        flags = [f"--kubeconfig={self._folder}/kubeconfig", f"--work-dir={self._folder}/work"]
        argv = [sys.executable, "-m", "sluice.cli", "manager", "--no-leader-elect", *flags]
        with self.log.open("a") as log:
            self._process = subprocess.Popen(argv, stdout=log, stderr=log)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@contextlib.contextmanager
def running(folder):
    with scratch.control_plane() as plane:
        manager = LoneManager(plane.kubeconfig, folder)
        try:
            manager.start()
            yield manager
        finally:
            manager.kill()
