"""Reads bootstrap data as cloud-init would, into a plan for the agent.

The data holds secrets, so no message from here quotes a value.
"""

import base64
import dataclasses
import re
import shlex
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

import jinja2
import jinja2.sandbox
import pydantic
import yaml
from pydantic import Field

from sluice.agent import claims
from sluice.agent.bootstrapping import SENTINEL
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json

MAX_BYTES = 4 << 20
MAX_DEPTH = 16
_TOKEN = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_SECRET_WORD = re.compile(r"[-\w+/]{16,}=*")
_INSTALL = """set -e
if command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -q
  [ $# = 0 ] || apt-get install -qy --no-remove -o DPkg::Lock::Timeout=300 "$@"
else
  [ $# = 0 ] || dnf install -y "$@"
fi
"""
# cloud-init's modules in the order of a boot, with the keys that call for each.
_MODULES = {
    "bootcmd": ("bootcmd",),
    "write_files": ("write_files",),
    "mounts": ("mounts",),
    "users_groups": ("users",),
    "package_update_upgrade_install": ("packages", "package_update"),
    "runcmd": ("runcmd",),
    "scripts_user": ("runcmd",),
}

Command = str | list[str | int]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][-A-Za-z0-9_.]*$")]
Line = Annotated[str, Field(pattern=r"^[^\r\n]*$")]
Word = Annotated[str, Field(pattern=r"^\S+$")]


class InvalidBootstrapData(SluiceError):
    def __init__(self, message: str, reason: str = "InvalidBootstrapData") -> None:
        super().__init__(message)
        self.reason = reason


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class _File(_Section):
    path: Annotated[str, Field(pattern=r"^/[^\x00]+$")]
    content: str | bytes = Field(default="", union_mode="smart")
    encoding: str = "text/plain"
    owner: Word = "root:root"
    permissions: pydantic.StrictInt | Annotated[str, Field(pattern=r"^(0o?)?[0-7]{3,4}$")] = 0o644
    append: bool = False

    def data(self) -> bytes:
        data = self.content.encode() if isinstance(self.content, str) else self.content
        steps = self.encoding.strip().lower().split("+")
        try:
            for step in reversed(steps):
                data = _decode(step, data)
        except (ValueError, zlib.error) as error:
            raise InvalidBootstrapData(f"Cannot decode the file {self.path}: {error}.") from None
        return data

    def plan(self) -> Json:
        mode = self.permissions if isinstance(self.permissions, int) else int(self.permissions, 8)
        data = base64.b64encode(self.data()).decode()
        return {**self.model_dump(include={"path", "owner", "append"}), "mode": mode, "data": data}


class _User(_Section):
    name: Name
    gecos: Line = ""
    homedir: Line = ""
    shell: Line = ""
    primary_group: Name | None = None
    groups: Line | list[Name] = ""
    passwd: Annotated[str, Field(pattern=r"^[^:\s]*$")] = ""
    lock_passwd: bool = True
    inactive: bool = False
    sudo: Line | list[Line] | bool = False
    ssh_authorized_keys: list[Line] = Field(default_factory=list)

    def plan(self) -> Json:
        groups = self.groups
        if isinstance(groups, str):
            groups = groups.replace(",", " ").split()
        options = {
            "comment": self.gecos,
            "shell": self.shell,
            "gid": self.primary_group,
            "groups": ",".join(groups),
            "expiredate": "1970-01-02" if self.inactive else "",
        }
        sudo = [self.sudo] if isinstance(self.sudo, str) else self.sudo
        return {
            "name": self.name,
            "home": self.homedir or f"/home/{self.name}",
            "options": [f"--{name}={value}" for name, value in options.items() if value],
            "groups": [*groups, *filter(None, [self.primary_group])],
            "password": self.passwd and ("!" if self.lock_passwd else "") + self.passwd,
            "sudo": sudo if isinstance(sudo, list) else [],
            "keys": self.ssh_authorized_keys,
        }


class _Document(_Section):
    bootcmd: list[Command] = Field(default_factory=list)
    write_files: list[_File] = Field(default_factory=list)
    mounts: list[Annotated[list[Word | int], Field(min_length=2, max_length=6)]] = []
    users: list[_User] = Field(default_factory=list)
    package_update: bool = False
    packages: list[Annotated[str, Field(pattern=r"^\w\S*$")]] = []
    runcmd: list[Command] = Field(default_factory=list)


SUPPORTED_KEYS = tuple(_Document.model_fields)


@dataclasses.dataclass(frozen=True)
class Plan:
    steps: Json = dataclasses.field(repr=False)
    secrets: frozenset[str] = dataclasses.field(repr=False)

    def redact(self, text: str) -> str:
        """Hide what the commands may have echoed of join tokens and private files."""
        text = _TOKEN.sub("[redacted]", _COLOUR.sub("", text))
        return _SECRET_WORD.sub(lambda m: "[redacted]" if m[0] in self.secrets else m[0], text)


def read(
    secret: Mapping[str, bytes], meta_data: Mapping[str, str], *, cloud_init: bool = False
) -> Plan:
    """Take a bootstrap Secret's entries, and the values for `ds.meta_data`.

    With `cloud_init`, the machine's own applies the data, and the steps only say what it changes.
    """
    if secret.get("format", b"cloud-config").strip().lower() != b"cloud-config":
        message = "The bootstrap data is not cloud-config. Set the provider's format to that."
        raise InvalidBootstrapData(message, "UnsupportedFormat")
    text = _text(secret.get("value", b""), meta_data)
    document = _validate(_parse(text))
    files = [file.plan() for file in document.write_files]
    if sum(len(file["data"]) for file in files) > 4 * MAX_BYTES:
        raise _too_large()
    installs = document.packages or document.package_update
    steps: Json = {
        "bootcmd": _script(document.bootcmd),
        "files": files,
        "mounts": [_fstab_fields(entry) for entry in document.mounts],
        "users": [user.plan() for user in document.users],
        "packages": f"set -- {shlex.join(document.packages)}\n{_INSTALL}" if installs else "",
        "runcmd": _script(document.runcmd),
        # The contract makes the sentinel optional, so it counts only for data that names it.
        "expectsSentinel": SENTINEL.name in text,
    }
    if cloud_init:
        steps["cloudConfig"] = _for_cloud_init(document, files)
        steps["files"] = [{"path": file["path"], "append": file["append"]} for file in files]
    private = [base64.b64decode(file["data"]) for file in files if not file["mode"] & 0o004]
    words = _SECRET_WORD.findall(b"\n".join(private).decode(errors="replace"))
    return Plan(steps, frozenset(words))


def _for_cloud_init(document: _Document, files: list[Json]) -> str:
    """The document, with the modules that it needs: each of the others costs time to load."""
    config = document.model_dump(exclude_unset=True, exclude={"write_files"})
    config["write_files"] = [
        {
            **{name: file[name] for name in ("path", "owner", "append")},
            "permissions": f"0{file['mode']:o}",
            "encoding": "b64",
            "content": file["data"],
        }
        for file in files
    ]
    needed = [module for module, keys in _MODULES.items() if any(map(config.get, keys))]
    config |= {
        # What is left out here would be taken from the machine's first boot.
        "packages": document.packages,
        "package_update": document.package_update,
        "package_upgrade": False,
        "cloud_config_modules": [[module, "always"] for module in needed],
        "output": {"all": f">> {claims.OUTPUT}"},
    }
    return yaml.dump(config, Dumper=yaml.CSafeDumper, width=1 << 30)


def _text(data: bytes, meta_data: Mapping[str, str]) -> str:
    if len(data) > MAX_BYTES:
        raise _too_large()
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").lstrip()
    except UnicodeDecodeError:
        raise InvalidBootstrapData("The bootstrap data is not text. Save it as UTF-8.") from None
    header, _, rest = text.partition("\n")
    if re.fullmatch(r"##\s*template:\s*jinja\s*", header, re.IGNORECASE):
        text = _render(rest, meta_data).lstrip()
    if not re.match(r"#cloud-config(\s|$)", text, re.IGNORECASE):
        message = "The bootstrap data does not start with #cloud-config. Add that line."
        raise InvalidBootstrapData(message, "UnsupportedFormat")
    return text


def _render(template: str, meta_data: Mapping[str, str]) -> str:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    variables = {**meta_data, "ds": {"meta_data": meta_data}, "v1": meta_data}
    pieces, size = [], 0
    try:
        for piece in sandbox.from_string(template).generate(variables):
            pieces.append(piece)
            size += len(piece)
            if size > MAX_BYTES:
                raise _too_large()
    except jinja2.UndefinedError as error:
        known = ", ".join(sorted(meta_data))
        message = f"The template uses an unknown variable ({error}). ds.meta_data has {known}."
        raise InvalidBootstrapData(message) from None
    except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
        line = f" on line {error.lineno + 1}" if hasattr(error, "lineno") else ""
        message = f"The Jinja template has an error{line} ({type(error).__name__}). Correct it."
        raise InvalidBootstrapData(message) from None
    return "".join(pieces)


def _parse(text: str) -> object:
    depth = 0
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InvalidBootstrapData(f"The YAML nests past {MAX_DEPTH} levels. Flatten it.")
            # A few aliases can stand for gigabytes.
            if isinstance(event, yaml.AliasEvent):
                raise InvalidBootstrapData("The YAML uses an alias. Write the value out instead.")
        return yaml.load(text, yaml.CSafeLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" near line {mark.line + 1}" if mark else ""
        raise InvalidBootstrapData(
            f"The cloud-config is not valid YAML{where}. Correct it."
        ) from None


def _validate(data: object) -> _Document:
    try:
        return _Document.model_validate(data or {})
    except pydantic.ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)
    if unknown := [_place(p["loc"]) for p in problems if p["type"] == "extra_forbidden"]:
        raise InvalidBootstrapData(
            f"The cloud-config uses {', '.join(unknown[:10])}, which Sluice does not apply to a "
            f"shared host. Remove it, or use runcmd. Supported: {', '.join(SUPPORTED_KEYS)}.",
            "UnsupportedCloudConfig",
        )
    place, cause = _place(problems[0]["loc"][:3]) or "top level", problems[0]["msg"]
    raise InvalidBootstrapData(f"The cloud-config is wrong at {place}: {cause}. Correct it.")


def _place(location: tuple[int | str, ...]) -> str:
    return ".".join(str(part)[:40] for part in location)


def _decode(step: str, data: bytes) -> bytes:
    if step in ("b64", "base64"):
        return base64.b64decode(b"".join(data.split()), validate=True)
    if step in ("gz", "gzip"):
        unpacker = zlib.decompressobj(wbits=31)
        data = unpacker.decompress(data, MAX_BYTES)
        if not unpacker.eof:
            raise ValueError(f"it is cut short, or larger than {MAX_BYTES >> 20} MiB")
    elif step not in ("text/plain", ""):
        raise ValueError("its encoding must be base64, gzip or gzip+base64")
    return data


def _script(commands: list[Command]) -> str:
    """One script without `set -e`, as in cloud-init: variables carry over, failures do not stop."""
    lines = (c if isinstance(c, str) else shlex.join(map(str, c)) for c in commands)
    return "".join(f"{line}\n" for line in lines)


def _fstab_fields(entry: list[str | int]) -> list[str]:
    defaults = ["", "", "auto", "defaults,nofail", "0", "0"]
    fields = [*map(str, entry), *defaults[len(entry) :]]
    if not fields[1].startswith("/"):
        raise InvalidBootstrapData(
            "A mount point in `mounts` is not an absolute path. Make it one."
        )
    return fields


def _too_large() -> InvalidBootstrapData:
    limit = MAX_BYTES >> 20
    return InvalidBootstrapData(f"The bootstrap data exceeds {limit} MiB. Download large files.")
