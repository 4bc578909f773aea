"""A fake of what virsh answers, with hypervisors that are dictionaries and a manager that can die.

It asserts what must never happen to a guest's disk. tests/e2e/test_vms.py has the real thing.
"""

import dataclasses
import os
import shlex
import urllib.parse
from xml.etree import ElementTree

from sluice.sites.drivers.libvirt_documents import NAMESPACE
from sluice.sites.drivers.libvirt_virsh import Answer

IMAGE = "base.qcow2"


class Died(BaseException):
    """The manager's end, after which none of its handlers has any effect."""


class Refused(Exception):
    pass


@dataclasses.dataclass
class FakeVolume:
    capacity: int = 1 << 30
    backing: str | None = None
    size: int = 0
    data: str | None = None
    written: int = 0


@dataclasses.dataclass
class FakeDomain:
    xml: str
    state: str = "shut off (unknown)"

    @property
    def active(self):
        return not self.state.startswith("shut off")


class FakeLibvirt:
    def __init__(self, names, *, shared=False):
        self.domains = {name: {} for name in names}
        common = {IMAGE: FakeVolume()}
        self.pools = {name: common if shared else {IMAGE: FakeVolume()} for name in names}
        self.kvm, self.down, self.failing = set(names), set(), {}
        self.downloads = 0
        self.calls_left = None

    def install(self, monkeypatch):
        async def call(virsh, words, stdin, stdout, timeout):
            answer = self.answer(virsh._name, words, stdin)
            if stdout is not None:
                os.write(stdout, answer.text.encode())
            return answer

        monkeypatch.setattr("sluice.sites.drivers.libvirt_virsh.Virsh._call", call)
        return self

    def answer(self, host, words, stdin):
        if self.calls_left is not None:
            self.calls_left -= 1
            if self.calls_left < 0:
                raise Died
        if host in self.down:
            return Answer("", "error: failed to connect to the hypervisor\nerror: no route\n")
        commands = map(shlex.split, words[0].split(";")[:-1]) if ";" in words[0] else [words]
        text = error = ""
        for verb, *rest in commands:
            try:
                if verb in self.failing:
                    raise Refused(self.failing[verb])
                if verb == "echo" and "--err" in rest:
                    raise Refused(rest[-1])
                plain = [word for word in rest if not word.startswith("--")]
                text += self._run(host, verb, plain, rest, stdin) or ""
            except Refused as refusal:
                error += f"error: {refusal}\n"
        return Answer(text, error)

    def _run(self, host, verb, plain, words, stdin):
        if verb.startswith(("vol-", "pool-")):
            return self._storage(host, verb, plain, stdin)
        match verb:
            case "echo":
                return plain[0]
            case "list":
                return "\n".join(self.domains[host])
            case "capabilities":
                kind = "kvm" if host in self.kvm else "qemu"
                return f"<c><guest><arch name='x86_64'><domain type='{kind}'/></arch></guest></c>"
            case "define":
                root = ElementTree.fromstring(stdin)
                root.find("memory").text = str(int(root.findtext("memory")) * 1024)
                xml = ElementTree.tostring(root, encoding="unicode")
                self.domains[host][root.findtext("name")] = FakeDomain(xml)
                return None
        if plain[0] not in self.domains[host]:
            raise Refused(f"failed to get domain '{plain[0]}'")
        return self._domain(host, verb, plain, words)

    def _domain(self, host, verb, plain, words):
        name = plain[0]
        domain, disk = self.domains[host][name], self.pools[host].get(f"{name}.qcow2")
        match verb:
            case "dumpxml":
                return domain.xml
            case "domstate":
                return domain.state
            case "domjobinfo":
                return "Job type: Completed" if "--completed" in words else "Job type: None"
            case "metadata":
                assert plain[1] == NAMESPACE
                domain.xml = domain.xml.replace('finished="no"', 'finished="yes"')
            case "start":
                assert not domain.active and disk.backing in self.pools[host]
                assert disk.data or "saved" not in domain.state
                domain.state, disk.data = "running (booted)", disk.data or os.urandom(4).hex()
            case "managedsave":
                domain.state = "shut off (saved)"
            case "destroy":
                domain.state = "shut off (destroyed)"
            case "undefine":
                del self.domains[host][name]
            case "migrate":
                target = urllib.parse.urlsplit(plain[1]).hostname
                assert domain.active
                if "--copy-storage-inc" in words:
                    assert self.pools[target] is not self.pools[host]
                    self.pools[target][f"{name}.qcow2"].data = disk.data
                self.domains[target][name] = self.domains[host].pop(name)
            case _:
                assert verb in ("domifaddr", "domtime", "backup-begin", "guest-agent-timeout"), verb
        return None

    def _storage(self, host, verb, plain, stdin):
        pool = self.pools[host]
        match verb:
            case "pool-dumpxml":
                return "<pool type='dir'><target><path>/pool</path></target></pool>"
            case "pool-refresh":
                return None
            case "vol-list":
                return "".join(f" {name}   /pool/{name}\n" for name in pool)
            case "vol-create":
                root = ElementTree.fromstring(stdin)
                assert root.findtext("name") not in pool
                backing = root.findtext("backingStore/path", "").removeprefix("/pool/") or None
                pool[root.findtext("name")] = FakeVolume(int(root.findtext("capacity")), backing)
                return None
        if (name := plain[0]) not in pool:
            raise Refused("Storage volume not found")
        volume = pool[name]
        if verb == "vol-delete":
            for other, domains in self.domains.items():
                user = self.pools[other] is pool and domains.get(name.removesuffix(".qcow2"))
                assert not (user and user.active), "a running guest's disk was deleted"
            assert all(item.backing != name for item in pool.values()), "an image in use"
            del pool[name]
        elif verb == "vol-upload" and name.endswith(".qcow2"):
            volume.capacity = 1 << 30
        elif verb == "vol-download":
            self.downloads += 1
            return volume.data
        elif verb == "vol-dumpxml":
            below = f"<path>/pool/{volume.backing}</path>" if volume.backing else ""
            return (
                f"<volume><capacity>{volume.capacity}</capacity><physical>{volume.size}</physical>"
                f"<target><path>/pool/{name}</path><format type='qcow2'/>"
                f"<timestamps><mtime>{volume.written}</mtime></timestamps></target>"
                f"<backingStore>{below}</backingStore></volume>"
            )
        return None
