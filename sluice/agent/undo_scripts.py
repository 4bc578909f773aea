"""Scripts that undo the changes which the journal cannot describe. Cleaning runs them by name."""

from __future__ import annotations

import hashlib
import pathlib
import shlex

from slurm_bridge import durable
from slurm_bridge.protocol import wellknown

FOLDER = pathlib.Path(wellknown.UNDO_FOLDER)


def arrange(kind: str, script: str, *arguments: object) -> None:
    words = shlex.join(map(str, arguments))
    FOLDER.mkdir(parents=True, exist_ok=True)
    file = FOLDER / f"{kind}-{hashlib.sha256(words.encode()).hexdigest()[:12]}"
    durable.write(file, f"set -eu\nset -- {words}\n{script}", 0o644)
