"""Follows a page of the manual: types its commands into one shell, and compares what they print."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time

from tests.support import ROOT

# A command goes on after a backslash, and to the end of a here-document.
_STEP = re.compile(r"(?ms)^\$ ([^\n]*<<'?EOF\b.*?^EOF|(?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\$ |\Z)")
_END = re.compile(r"\n-- status (\d+) --\n\Z")
ANYTHING = "…"


def steps(text):
    """Each command of the `console` blocks, with the output that is shown for it."""
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```", text)
    return [step for block in blocks for step in _STEP.findall(block)]


def sections(page):
    parts = re.split(r"(?m)^## (.*)\n", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


def missing(shown, printed):
    """The first shown line that is not among the printed ones, in order. Widths may differ."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for wanted in filter(None, (" ".join(line.split()) for line in shown.splitlines())):
        pattern = ".*".join(re.escape(part.strip()) for part in wanted.split(ANYTHING))
        if wanted != ANYTHING and not any(re.fullmatch(pattern, line) for line in lines):
            return wanted
    return None


class Shell:
    def __init__(self, process):
        self._process = process

    def attempt(self, command, timeout=900):
        script = f"{{ {command}\n}} </dev/null 2>&1; printf '\\n-- status %s --\\n' $?\n"
        self._process.stdin.write(script.encode())
        self._process.stdin.flush()
        output, deadline = b"", time.monotonic() + timeout
        while not (end := _END.search(text := output.decode(errors="replace"))):
            left = max(deadline - time.monotonic(), 0)
            ready, _, _ = select.select([self._process.stdout], [], [], left)
            more = ready and os.read(self._process.stdout.fileno(), 1 << 16)
            assert more, f"`{command}` did not end, or ended the shell:\n{text}"
            output += more
        return int(end[1]), text[: end.start()].strip()

    def run(self, command, timeout=900):
        began = time.monotonic()
        status, output = self.attempt(command, timeout)
        print(f"$ {command}  # {time.monotonic() - began:.0f} s\n{output[-3000:]}", flush=True)
        assert status == 0, f"`{command}` failed:\n{output}"
        return output

    def follow(self, *texts):
        found = [step for text in texts for step in steps(text)]
        assert found, "There is no command to follow."
        for command, shown in found:
            printed = self.run(command)
            line = missing(shown, printed)
            assert line is None, f"`{command}` did not print `{line}`, but:\n{printed}"


@contextlib.contextmanager
def shell(*prefix, env=None):
    """In the top folder of the clone, where the README leaves its reader."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    settings = os.environ | {"COLUMNS": "200"} | (env or {})
    argv = [*prefix, "bash", "--norc", "-o", "pipefail"]
    with subprocess.Popen(argv, cwd=ROOT, env=settings, start_new_session=True, **pipes) as process:
        try:
            yield Shell(process)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
