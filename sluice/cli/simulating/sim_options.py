"""The options that the commands of `sluice sim` share."""

import enum
import pathlib
from typing import Annotated, NamedTuple

import typer

MODEL = pathlib.Path("model.safetensors")


class TableFormat(enum.StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


Files = Annotated[
    list[pathlib.Path] | None,
    typer.Argument(metavar="[SETTINGS.yaml]...", help="Later files override earlier ones."),
]
Traces = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="sacct, kubectl's pods, SWF, CSV or `live`. Repeatable."),
]
Nodes = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="CSV or YAML; `live`; or as count=8,cpu=32,memory=64Gi."),
]
SlurmConf = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="slurm.conf, or `scontrol show`'s output. May be repeated."),
]
Sacctmgr = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="A dump of accounts, or of QOS. May be repeated."),
]
Policy = Annotated[
    str | None,
    typer.Option(
        help="For pods: default, round-robin, most-available, best-fit, random, fgd, energy, cost, "
        "or a trained model. For batch jobs: fcfs, sjf, easy, conservative, slurm. Your own: "
        "FILE.py:FUNCTION. Join one of each with +. By default, default+easy, or with a "
        "slurm.conf default+slurm."
    ),
]
Seed = Annotated[int | None, typer.Option(help="The first seed.")]
Seeds = Annotated[int, typer.Option(min=1, help="How many seeds to run.")]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=HEADING", help="Names a column of a trace.")
]
Inflate = Annotated[
    float | None, typer.Option(help="Pack GPUs: draw endless pods up to this multiple of them.")
]
SlurmNodes = Annotated[
    int | None, typer.Option(help="Slurm has this many nodes, and Kubernetes the rest.")
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a setting.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Runs at once. By default, one for each core.")
]
Out = Annotated[pathlib.Path | None, typer.Option(help="A folder for tables and a report.")]
Tables = Annotated[TableFormat, typer.Option(case_sensitive=False, help="Their format.")]
Report = Annotated[pathlib.Path | None, typer.Option(help="Write an HTML report to this file.")]
Rules = Annotated[
    pathlib.Path | None, typer.Option(metavar="FILE", help="In place of the Balancer's.")
]
SlurmGroups = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A Balancer's group that is Slurm's. By default, by name."),
]


class Flags(NamedTuple):
    files: list[pathlib.Path] | None
    trace: list[str] | None
    nodes: list[str] | None
    policy: str | None = None
    seed: int | None = None
    column: list[str] | None = None
    inflate: float | None = None
    slurm_nodes: int | None = None
    set_: list[str] | None = None
    slurm_conf: list[str] | None = None
    sacctmgr: list[str] | None = None
