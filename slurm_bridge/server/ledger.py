"""The bridge's durable record of each pod, in a folder that no user can write."""

from __future__ import annotations

import dataclasses
import json
import os
import pathlib

from slurm_bridge.v1 import bridge_pb2 as pb

VERSION = 1


@dataclasses.dataclass
class Record:
    uid: str
    namespace: str
    name: str
    owner: str
    account: str
    folder: str
    token: str
    # The record is saved before sbatch runs, so an empty id means "perhaps submitted".
    job_id: str = ""
    state: str = ""
    ended: bool = False
    reason: str = ""
    node: str = ""
    output: str = ""
    report: str = ""

    @property
    def job_name(self) -> str:
        return f"pod-{self.uid}"

    def message(self) -> pb.Pod:
        job = pb.Job(
            id=self.job_id,
            state=self.state,
            ended=self.ended,
            reason=self.reason,
            node=self.node,
            output=self.output,
        )
        return pb.Pod(
            uid=self.uid,
            namespace=self.namespace,
            name=self.name,
            account=self.account,
            job=job if self.state else None,
            report=self.report.encode(),
        )


class Ledger:
    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def load(self) -> dict[str, Record]:
        records = {}
        for path in self._folder.glob("*.json"):
            fields = json.loads(path.read_text())
            if fields.pop("version") != VERSION:
                raise SystemExit(f"{path} is from a newer Sluice. Upgrade Sluice again.")
            records[fields["uid"]] = Record(**fields)
        return records

    def save(self, record: Record) -> None:
        text = json.dumps({"version": VERSION, **dataclasses.asdict(record)})
        write_durably(self._folder / f"{record.uid}.json", text)

    def remove(self, uid: str) -> None:
        (self._folder / f"{uid}.json").unlink(missing_ok=True)


def write_durably(path: pathlib.Path, text: str, mode: int = 0o600) -> None:
    """After a power cut, the file has either its old text or its new."""
    draft = path.with_name(f".{path.name}.new")
    with draft.open("w") as file:
        os.fchmod(file.fileno(), mode)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
