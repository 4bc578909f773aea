"""Works out what sbatch would submit, from a script, a command line and a shell's variables."""

import contextlib
import dataclasses
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from sluice.core.errors import SluiceError
from slurm_bridge.slurm.sbatch import checks, scripts
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import directives
from vkubelet.mapping.directives import BadLine, Directive, Remark

# Kubernetes allows 256 KiB for all of a pod's annotations, and kubectl keeps a copy in one.
MAX_BYTES = 120 << 10
MAX_COMPONENTS = 100
# These are for the command, or become fields of the Job.
_NOT_SENT = {
    *("chdir", "export", "clusters", "wrap", "get-user-env", "ignore-pbs"),
    *("wait", "parsable", "quiet", "verbose"),
}
# Each of these sets what the others do, so the last counts.
_OVERLAPS = {"requeue": "no-requeue", "no-requeue": "requeue"}
_PARTS = ("sockets-per-node", "cores-per-socket", "threads-per-core")
# A login at the site sets these, and the submitter's may be another machine's.
_OF_LOGIN = re.compile(
    r"(SLURMD?|SBATCH|SRUN|SSH|XDG|LC|BASH|LMOD)_.*|.*_VISIBLE_DEVICES|HOME|USER|LOGNAME|SHELL"
    r"|HOSTNAME|HOST|PWD|OLDPWD|TMPDIR|TMP|TERM|DISPLAY|LANG|SHLVL|MODULESHOME|_"
    r"|(C|CLASS|INFO|MAN|MODULE|(\w+_)?(LIBRARY|INCLUDE)_|PKG_CONFIG_|CMAKE_PREFIX_)?PATH"
)
_SECRET = re.compile(
    r"TOKEN|SECRET|PASS|CREDENTIAL|KEY|JWT|WEBHOOK|COOKIE|_(PWD?|PAT|AUTH)$", re.IGNORECASE
)
_PASSWORD = re.compile(r"://[^\s/]*@|(password|pwd|key|token|sig)=|PRIVATE KEY", re.IGNORECASE)
# How Python keeps such bytes of a command line or a variable.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_EXPORT = re.compile(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""")


@dataclasses.dataclass(frozen=True)
class Shell:
    """Where the command is run."""

    folder: str
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    umask: int = 0o022


@dataclasses.dataclass
class Submission:
    script: str
    # By the keys of slurm_bridge.slurm.sbatch.scripts.
    options: dict[str, Directive]
    # The others, by name.
    unsent: dict[str, str]
    folder: str
    args: Sequence[str]
    variables: dict[str, str]
    umask: int
    remarks: list[Remark]


def read(
    data: bytes,
    name: str,
    shell: Shell,
    given: Sequence[Sequence[Directive]] = ((),),
    args: Sequence[str] = (),
) -> Submission:
    """`name` is the file's, and `given` has the command line's options. May raise BadLine."""
    script = _text(data)
    written, remarks = directives.read(script)
    if (count := max(len(written), len(given))) > MAX_COMPONENTS:
        raise SluiceError(f"A heterogeneous job may have {MAX_COMPONENTS} components.")
    options, unsent = dict[str, Directive](), dict[str, str]()
    title = Directive(0, "job-name", name)
    for number in range(count):
        own = written[number] if number < len(written) else []
        found = _last_ones(own, shell, given[min(number, len(given) - 1)])
        for_command = {key: found.pop(key).value for key in _NOT_SENT & found.keys()}
        unsent = for_command | unsent
        title = found.get("job-name", title)
        # It has that name anyway, and with no option nothing would show that it is there.
        found = found if number and found else {"job-name": title} | found
        options |= {f"{number}.{key}" if number else key: item for key, item in found.items()}
    values = {key: item.value for key, item in options.items()}
    for key, item in options.items():
        with _at(item):
            scripts.require_separable(key, values)
    if "ignore-pbs" not in unsent and (lines := directives.foreign_lines(script)):
        advice = "Rewrite it as an #SBATCH line, or pass --ignore-pbs if those say it all."
        raise BadLine(lines[0], f"sbatch would translate this line, and Sluice does not. {advice}")
    script = script.lstrip()
    if not script.startswith("#!"):
        remarks.append(Remark(1, "There is no #! line, so the script runs in /bin/sh."))
        script = f"#!/bin/sh\n{script}"
    folder = posixpath.normpath(posixpath.join(shell.folder, unsent.get("chdir", "")))
    export = unsent.get("export", "ALL")
    variables = _exported(script, export, shell, consent=Directive(0, "export", export) in given[0])
    variables["SLURM_SUBMIT_DIR"] = shell.folder
    pairs = (f"{key}={value}" for key, value in (values | variables).items())
    for text in filter(_NOT_UTF8.search, (folder, *args, *pairs)):
        what = text.partition("=")[0][:64]
        raise SluiceError(f"{what!r} has bytes that are not UTF-8, which a Job cannot hold.")
    return Submission(script, options, unsent, folder, args, variables, shell.umask, remarks)


@contextlib.contextmanager
def _at(item: Directive) -> Iterator[None]:
    try:
        yield
    except BadOption as error:
        raise BadLine(item.line, error) from None


def _text(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        advice = "Move its body to a file on the shared file system, and call that."
        raise SluiceError(f"The script exceeds {MAX_BYTES >> 10} KiB. {advice}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadLine(line, "This is not UTF-8 text. Save the script as UTF-8.") from None
    if "\0" in text:
        raise SluiceError("The script has NUL bytes. Save it as UTF-8 text.")
    if not text.strip():
        raise SluiceError("The script is empty. Give the file that you would give to sbatch.")
    # A lone CR is the script's own, unless all its lines end so.
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def _last_ones(
    written: Sequence[Directive], shell: Shell, given: Sequence[Directive]
) -> dict[str, Directive]:
    rivals = {
        x for item in (*written, *given) for x in checks.displaced_by(item.name) if x != item.name
    }
    inherited = [
        item for item in directives.of_variables(shell.variables) if item.name not in rivals
    ]
    found: dict[str, Directive] = {}
    for item in (*written, *inherited, *given):
        with _at(item):
            if item.name not in _NOT_SENT:
                scripts.check(item.name, item.value)
            checks.require_no_rivals([*found, item.name])
        found.pop(_OVERLAPS.get(item.name, ""), None)
        if item.name == "mail-type" and item.name in found:
            item = item._replace(value=_all_mail(found[item.name].value, item.value))
        elif item.name == "signal" and item.name in found:  # Its flags add up.
            flags = {x for one in (found[item.name], item) for x in one.value.rpartition(":")[0]}
            words = ("".join(sorted(flags)), item.value.rpartition(":")[2])
            item = item._replace(value=":".join(filter(None, words)))
        elif item.name == "extra-node-info":
            undone = _PARTS[: item.value.count(":") + 1]
            found = {name: other for name, other in found.items() if name not in undone}
        found[item.name] = item
    return found


def _all_mail(*values: str) -> str:
    """Unlike most options, this one adds up. NONE clears only its own list."""
    lists = (value.upper().split(",") for value in values)
    kinds = [kind for words in lists if "NONE" not in words for kind in words]
    return ",".join(dict.fromkeys(kinds)) or "NONE"


def _exported(script: str, export: str, shell: Shell, *, consent: bool) -> dict[str, str]:
    """Of all that sbatch would pass on, those that the script names. The rest are a login's.

    Only the command line gives `consent` to store a secret, as a script is written for sbatch.
    """
    entries = _EXPORT.findall(export)
    kinds = {entry.upper() for entry in entries}
    found = {} if kinds == {"ALL"} else {"SLURM_EXPORT_ENV": export, "SLURM_GET_USER_ENV": "1"}
    if kinds & {"NONE", "NIL"}:
        return found
    parts = [entry.partition("=") for entry in entries]
    valued = {name: value for name, equals, value in parts if name and equals}
    named = _words_of(script) if "ALL" in kinds else set()
    for name in sorted((named | {*entries}) & shell.variables.keys() - valued.keys()):
        value = found[name] = shell.variables[name]
        if (_SECRET.search(name) or _PASSWORD.search(value)) and not (consent and name in entries):
            wish = shlex.quote(",".join(dict.fromkeys([*entries, name])))
            raise SluiceError(
                f"The script uses {name} from your shell, which may be a secret. To write it into "
                f"the Job, put --export={wish} on the command line. To leave it out, unset it."
            )
    return found | valued


def _words_of(script: str) -> set[str]:
    """A variable needs no $ in $((N + 1)), in another language, or to be handed on."""
    code = "\n".join(line for line in script.split("\n") if not line.lstrip().startswith("#"))
    words = set(re.findall(r"[A-Za-z_]\w*", code, re.ASCII))
    return {word for word in words if not _OF_LOGIN.fullmatch(word)}
