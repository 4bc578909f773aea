import base64
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.runner import formats
from slurm_bridge.runner.lifecycle import consoles
from slurm_bridge.server.jobs import logs, spool_worker

PIECES = st.binary(min_size=1, max_size=20).map(lambda data: data.replace(b"\r", b"r"))
CHUNKS = st.lists(PIECES | st.sampled_from([b"\n", b"a\nb", b" F x\n", b"a\rb"]))


def read_from(path, offset, **options):
    decoder, output = logs.Decoder(**options), b""
    while (found := spool_worker.read(str(path), offset))[0]:
        records, offset = found
        output += decoder.decode(base64.b64decode(records))
    return output


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(spool_worker, "CHUNK_BYTES", 150)

    def write(chunks, unfinished=b""):
        (tmp_path / "log").write_bytes(b"".join(map(formats.encode_log, chunks)) + unfinished)
        return tmp_path / "log"

    return write


@given(CHUNKS)
def test_any_output_comes_back_byte_for_byte(log, chunks):
    assert read_from(log(chunks), 0) == b"".join(chunks)


@given(CHUNKS, st.integers(0, 6), st.sampled_from([b"", b"2026-01-"]))
def test_tail_counts_lines_not_records(log, chunks, count, unfinished):
    path, lines = log(chunks, unfinished), io.BytesIO(b"".join(chunks)).readlines()
    expected = b"".join(lines[-count:]) if count else b""
    assert read_from(path, spool_worker.tail_offset(str(path), count)) == expected


def test_a_line_in_pieces_gets_one_timestamp(log):
    assert read_from(log([b"a", b"b\n"]), 0, timestamps=True)[formats.TIME_WIDTH :] == b" ab\n"


def test_since_drops_older_records(log):
    assert read_from(log([b"a\n"]), 0, since="2000-01-01T00:00:00Z") == b"a\n"
    assert read_from(log([b"a\n"]), 0, since="2999-01-01T00:00:00Z") == b""


def test_a_fifo_in_a_logs_place_does_not_hang_the_worker(tmp_path):
    os.mkfifo(tmp_path / "log")
    with pytest.raises(PermissionError, match="not a regular file"):
        spool_worker.read(str(tmp_path / "log"), 0)


def test_a_torn_journal_line_is_passed_over(tmp_path):
    (tmp_path / formats.JOURNAL).write_text('\n{"n": 1}\n\n{"n": \n\n{"n": 3}')
    assert spool_worker.reports([str(tmp_path), str(tmp_path / "none")]) == ['{"n": 1}', ""]


def test_a_terminals_line_ending_is_read_as_a_plain_one(log):
    assert read_from(log([b"a\r\nb\r"]), 0) == b"a\nb\r"


@given(CHUNKS, st.integers(0, 3))
def test_a_capped_log_is_an_ending_of_the_output_for_any_reader(tmp_path_factory, chunks, count):
    path = tmp_path_factory.mktemp("capped") / "main.0.log"
    log, followed, offset = consoles.Log(str(path), 4000), b"", 0
    for chunk in chunks * 8:
        log.write(chunk)
        records, offset = spool_worker.read(str(path), offset)
        followed += logs.Decoder().decode(base64.b64decode(records))
    kept = read_from(path, 0)
    assert followed == b"".join(chunks * 8) and followed.endswith(kept)
    assert sum(file.stat().st_size for file in path.parent.iterdir()) <= 4000
    tail = b"".join(io.BytesIO(kept).readlines()[-count:]) if count else b""
    assert read_from(path, spool_worker.tail_offset(str(path), count)) == tail
    log.remove()
    assert not list(path.parent.iterdir())


def test_one_pods_loop_of_symlinks_does_not_hide_anothers_journal(tmp_path):
    (tmp_path / "loop").mkdir()
    (tmp_path / "loop" / formats.JOURNAL).symlink_to(formats.JOURNAL)
    (tmp_path / formats.JOURNAL).write_text("{}\n")
    assert spool_worker.reports([str(tmp_path / "loop"), str(tmp_path)]) == ["", "{}"]
