"""Takes a container's output to its log, and to whoever is attached."""

from __future__ import annotations

import contextlib
import io
import os
import time
from collections.abc import Callable

from slurm_bridge.runner import formats, frames

# What a termination message may take from the log.
_ENDING_BYTES, _ENDING_LINES = 2048, 80
_SEGMENTS = 4
_QUIET_SECONDS = 60


class Log:
    """Keeps about the last `limit` bytes. A full disk costs log lines, not the container."""

    def __init__(self, path: str, limit: int) -> None:
        self._path, self._segment_bytes = path, limit // _SEGMENTS
        self._file = io.FileIO(path, "a")
        self._starts = [0]
        self._end = self._flushed = 0
        self._written_at = time.monotonic()

    def write(self, data: bytes) -> None:
        records = formats.encode_log(data)
        with contextlib.suppress(OSError):
            used = self._end - self._starts[-1]
            if self._is_purged() or (used and used + len(records) > self._segment_bytes):
                self._rotate()
            written = self._file.write(records)
            if written < len(records):
                written = records.rfind(b"\n", 0, written) + 1
                self._file.truncate(self._end - self._starts[-1] + written)
            self._end += written

    def flush(self) -> None:
        """NFS would otherwise keep new lines from the bridge for half a minute."""
        if self._flushed != (end := self._end):
            with contextlib.suppress(OSError, ValueError):
                os.fdatasync(self._file)
                self._flushed = end

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def remove(self) -> None:
        for start in self._starts:
            self._drop(start)

    def _is_purged(self) -> bool:
        """Some sites remove a file that has not been written for days, although it is open."""
        last, self._written_at = self._written_at, time.monotonic()
        path = formats.segment_path(self._path, self._starts[-1])
        return self._written_at - last > _QUIET_SECONDS and not os.path.lexists(path)

    def _rotate(self) -> None:
        self.flush()  # So that a reader who sees the next file has all of this one.
        full, self._file = self._file, io.FileIO(formats.segment_path(self._path, self._end), "a")
        self._starts = sorted({*self._starts, self._end})
        if len(self._starts) > _SEGMENTS:
            self._drop(self._starts.pop(0))
        full.close()

    def _drop(self, start: int) -> None:
        with contextlib.suppress(OSError):
            os.unlink(formats.segment_path(self._path, start))


class Console:
    def __init__(self, log: Log) -> None:
        self.log = log
        # Each is called with the kind of frame, and the data.
        self.listeners: list[Callable[[int, bytes], None]] = []
        self._ending = b""

    def stdout(self, data: bytes) -> None:
        self._write(frames.DATA, data)

    def stderr(self, data: bytes) -> None:
        self._write(frames.STDERR, data)

    def ending(self) -> bytes:
        return b"".join(io.BytesIO(self._ending).readlines()[-_ENDING_LINES:])

    def _write(self, kind: int, data: bytes) -> None:
        self.log.write(data)
        self._ending = (self._ending + data)[-_ENDING_BYTES:]
        for listener in list(self.listeners):
            listener(kind, data)
