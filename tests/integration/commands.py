import pathlib
import subprocess

from sluice.lab.build import programs

ROOT = pathlib.Path(__file__).parents[2]


def run(*words, text=None):
    done = subprocess.run(words, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def kubectl(kubeconfig, *words, text=None):
    flags = [f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent}/kubectl"]
    return run(programs.kubernetes() / "kubectl", *flags, *words, text=text)
