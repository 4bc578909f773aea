"""What the bootstrap data asks of a machine, and how the machine says no."""

from __future__ import annotations

import dataclasses

from sluice.agent import system

CONTROLLER, COMPUTE = "Controller", "Compute"


class Refusal(Exception):
    """Its text gives the cause and the remedy."""


@dataclasses.dataclass(frozen=True)
class Order:
    role: str
    install: bool = True
    prefix: str | None = None
    config_dir: str | None = None
    confinement: str = "Never"
    needs_apptainer: bool = False
    mounts: list[str] = dataclasses.field(default_factory=list)
    state: str = ""
    # The addresses of the controllers that are serving, and their Slurm's version.
    controllers: list[str] = dataclasses.field(default_factory=list)
    version: str | None = None
    # The node's line, as slurm.conf would have it.
    node: dict[str, str] = dataclasses.field(default_factory=dict)
    # The template declares no GPUs, so the node offers those that it has.
    finds_gpus: bool = False
    firewall: bool = True
    networks: list[str] = dataclasses.field(default_factory=list)
    # The TCP ports of this role's daemons, and srun's if the cluster names them.
    ports: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_controller(self) -> bool:
        return self.role == CONTROLLER

    @property
    def daemon(self) -> str:
        return "slurmctld" if self.is_controller else "slurmd"


def run(*argv: str, timeout: float = 120) -> str:
    """The output of a command that must succeed."""
    done = system.run(*argv, timeout=timeout)
    if done.returncode:
        cause = " ".join((done.stderr or done.stdout).split())[-400:]
        raise Refusal(f"{argv[0]} failed: {cause}")
    return done.stdout
