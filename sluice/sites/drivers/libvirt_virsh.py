"""Runs virsh against one hypervisor. libvirt's Python binding would need a compiler to install."""

import asyncio
import contextlib
import dataclasses
import os
import pathlib
import re
import shlex
import signal
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence

from sluice.core.resources.hypervisors import Hypervisor
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError

Command = Sequence[str]

QUICK = 60.0
# For what moves a guest's memory or disk.
LONG = 6 * 3600.0
# What a command reads or writes goes through a pipe, so that a seed is never in a file here.
STDIN, STDOUT = "/dev/stdin", "/dev/stdout"
# The entries of the Site's Secret, and the files that libvirt wants them in.
_TLS = {"ca.crt": "cacert.pem", "tls.crt": "clientcert.pem", "tls.key": "clientkey.pem"}
_SSH = {"ssh-privatekey": "key", "known_hosts": "known_hosts"}
_SSH_PROGRAM = pathlib.Path(__file__).with_name("libvirt_ssh.sh")
# One argument holds a batch, and Linux allows it 128 KiB.
_BATCH = 200
_MARK = "sluice-end-of-answer"
_NOT_CONNECTED = "failed to connect to the hypervisor"
_REFUSED = re.compile(
    r"authenticat|certificate|host key|private key|access denied|permission denied|TLS", re.I
)
_FULL = re.compile(r"no space left|cannot allocate memory|quota exceeded|not enough free", re.I)


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str
    error: str = ""


class Virsh:
    def __init__(self, hypervisor: Hypervisor, credentials: Mapping[str, bytes]) -> None:
        self._name = hypervisor.name
        self._uri = hypervisor.uri
        self._credentials = credentials
        self._files = _TLS if self._uri.startswith("qemu+tls:") else _SSH

    async def run(self, *words: str, stdin: bytes | int = b"", timeout: float = QUICK) -> str:
        return self.checked(words[0], await self._call(words, stdin, None, timeout))

    async def write_to(self, pipe: int, *words: str) -> None:
        self.checked(words[0], await self._call(words, b"", pipe, LONG))

    async def ask(self, commands: Sequence[Command], timeout: float = QUICK) -> list[Answer]:
        """Many commands over one connection. One that fails does not stop the next."""
        answers: list[Answer] = []
        for start in range(0, len(commands), _BATCH):
            batch = commands[start : start + _BATCH]
            whole = await self._call([script(batch)], b"", None, timeout)
            if (parts := split(whole, len(batch))) is None:
                raise self._failure("answer", whole.error)
            answers += parts
        return answers

    def checked(self, verb: str, answer: Answer) -> str:
        if answer.error:
            raise self._failure(verb, answer.error)
        return answer.text

    @contextlib.contextmanager
    def connection(self) -> Iterator[str]:
        """A URI that logs in and verifies the hypervisor, for as long as its files are kept."""
        if missing := [entry for entry in self._files if not self._credentials.get(entry)]:
            raise DriverError(
                interface.LOGIN_REFUSED,
                f"The login to hypervisor {self._name} needs {', '.join(missing)}. "
                "Add that to the Secret in the Site's spec.credentialsSecretRef.",
            )
        with tempfile.TemporaryDirectory(prefix="sluice-libvirt-") as folder:
            for entry, name in self._files.items():
                file = pathlib.Path(folder, name)
                file.touch(0o600)
                file.write_bytes(_clean(self._credentials[entry]))
            # Not libvirt's libssh transport, with which virsh 9.0 crashes now and then.
            by_ssh = {"command": str(_SSH_PROGRAM), "keyfile": f"{folder}/key", "no_tty": "1"}
            options = {"pkipath": folder} if self._files is _TLS else by_ssh
            query = urllib.parse.urlencode(options, safe="/", quote_via=urllib.parse.quote)
            yield f"{self._uri}?{query}"

    async def _call(
        self, words: Command, stdin: bytes | int, stdout: int | None, timeout: float
    ) -> Answer:
        pipe = asyncio.subprocess.PIPE
        with self.connection() as uri, tempfile.TemporaryDirectory(prefix="sluice-") as home:
            try:
                process = await asyncio.create_subprocess_exec(
                    *("virsh", "--quiet", f"--connect={uri}", *words),
                    stdin=stdin if isinstance(stdin, int) else pipe,
                    stdout=pipe if stdout is None else stdout,
                    stderr=pipe,
                    env={"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "LC_ALL": "C"},
                    start_new_session=True,  # With no terminal, it cannot ask for a password.
                )
            except OSError as error:
                raise DriverError(
                    interface.INVALID,
                    f"The manager cannot run virsh: {error.strerror}. "
                    "Install libvirt's client where it runs.",
                ) from error
            try:
                async with asyncio.timeout(timeout):
                    out, err = await process.communicate(None if isinstance(stdin, int) else stdin)
            except TimeoutError:
                raise DriverError(
                    interface.UNREACHABLE,
                    f"Hypervisor {self._name} gave no answer within {timeout:.0f} s. "
                    "Check libvirt there, and the network.",
                ) from None
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
        complaint = err.decode(errors="replace")
        if process.returncode and not errors(complaint):
            complaint += "\nerror: virsh ended early"
        batch = _MARK in words[0]
        text = (out or b"").decode(errors="replace")
        return Answer(text, complaint if batch or process.returncode else "")

    def _failure(self, verb: str, output: str) -> DriverError:
        said = errors(output) or "no reason given"
        if _NOT_CONNECTED not in said:
            reason = interface.NO_CAPACITY if _FULL.search(said) else interface.FAILED
            text = f"Hypervisor {self._name} failed to {verb}: {said}. See libvirt's log there."
            return DriverError(reason, text)
        said = said.replace(f"{_NOT_CONNECTED}; ", "")
        if _REFUSED.search(said):
            return DriverError(
                interface.LOGIN_REFUSED,
                f"The login to hypervisor {self._name} failed: {said}. "
                f"Check {', '.join(self._files)} in the Site's Secret.",
            )
        return DriverError(
            interface.UNREACHABLE,
            f"Hypervisor {self._name} cannot be reached: {said}. Check libvirt at {self._uri}.",
        )


def script(commands: Sequence[Command]) -> str:
    """virsh quotes as a shell does. The marks divide both of its outputs."""
    return "".join(f"{shlex.join(words)}; echo {_MARK}; echo --err {_MARK};" for words in commands)


def split(whole: Answer, count: int) -> list[Answer] | None:
    texts, complaints = whole.text.split(_MARK), whole.error.split(f"error: {_MARK}")
    if not len(texts) == len(complaints) == count + 1 or _NOT_CONNECTED in whole.error:
        return None
    pairs = zip(texts[:count], complaints, strict=False)
    return [Answer(text.strip(), said if errors(said) else "") for text, said in pairs]


def errors(output: str) -> str:
    """Without what differs from one attempt to the next."""
    # ssh's complaint follows libvirt's on lines of its own, and ends with the cause.
    lines = re.findall(r"^error: (.*)|^(Host key verification failed)", output, re.MULTILINE)
    text = "; ".join(dict.fromkeys((a or b).strip(" .@\r") for a, b in lines if a != _MARK))
    text = re.sub(r"\d{4}-\d\d-\d\d[T ][\d:.+Z]+:? ?", "", text)
    return re.sub(r"[^\s'\"=]*sluice-libvirt-\w+/?", "", text)[:600]


def _clean(text: bytes) -> bytes:
    return text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip() + b"\n"
