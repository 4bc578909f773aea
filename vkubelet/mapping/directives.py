"""Reads options as sbatch does: its own quoting, then getopt_long."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slurm_bridge.slurm.sbatch import checks, table
from slurm_bridge.slurm.sbatch.checks import BadOption
from slurm_bridge.slurm.sbatch.table import Argument

_BLANKS = " \t\v\f\r\n"
_BY_LETTER = {option.letter: option for option in table.OPTIONS.values() if option.letter}
_MAGIC = re.compile("#SBATCH|#SLURM")
_LOOKALIKE = re.compile(r"\s*#(SBATCH|SLURM)\s+-", re.IGNORECASE)
_FOREIGN = re.compile(r"#(PBS|BSUB)\s*-")
_SEPARATOR = re.compile(r"\s*(hetjob|packjob)(\s|$)", re.IGNORECASE)
# The options that sbatch takes from its environment, where they win over the script's.
_PLAINLY = """account acctg-freq batch cluster-constraint clusters constraint container container-id
core-spec cpus-per-gpu delay-boot distribution error exclusive export get-user-env gpu-bind gpu-freq
gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint ignore-pbs input job-name
mem-bind mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output overcommit partition
profile qos requeue reservation signal spread-job thread-spec threads-per-core tres-bind
tres-per-task use-min-nodes wait wait-all-nodes wckey"""
_VARIABLES = {
    "SLURM_HINT": "hint",
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in _PLAINLY.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}


class Word(NamedTuple):
    line: int
    text: str


class Directive(NamedTuple):
    line: int
    name: str
    value: str


class Remark(NamedTuple):
    line: int
    text: str


class BadLine(BadOption):
    def __init__(self, line: int, message: object) -> None:
        super().__init__(str(message))
        self.line = line


def read(script: str) -> tuple[list[list[Directive]], list[Remark]]:
    """The directives of each component, and a remark on each line that only seems to be one."""
    components: list[list[Word]] = [[]]
    remarks = []
    ended = 0
    for number, line in enumerate(script.split("\n"), 1):
        magic = _MAGIC.match(line)
        if magic and ended:
            why = f"sbatch reads nothing after the first command, on line {ended}"
            remarks.append(Remark(number, f"Left out: {why}."))
        elif magic:
            separator = _SEPARATOR.match(line, magic.end())
            components += [[]] if separator else []
            rest = line[(separator or magic).end() :]
            components[-1] += [Word(number, text) for text in split(rest, number)]
        elif _LOOKALIKE.match(line):
            advice = "sbatch reads only #SBATCH, in capitals, at the start of a line"
            remarks.append(Remark(number, f"Left out: {advice}."))
        elif line.strip(_BLANKS)[:1] not in ("", "#"):
            ended = ended or number
    return [parse(words) for words in components], remarks


def foreign_lines(script: str) -> list[int]:
    """Those for other schedulers, which sbatch translates until it has seen 100 other lines."""
    found, others = [], 0
    for number, line in enumerate(script.split("\n"), 1):
        others += not line.startswith("#")
        if others <= 100 and _FOREIGN.match(line):
            found.append(number)
    return found


def of_command_line(texts: Iterable[str]) -> tuple[list[list[Directive]], list[str]]:
    """The options of each component, and then the script's file and its arguments."""
    rest = collections.deque(Word(0, text) for text in texts)
    components = [_take(rest)]
    while rest and rest[0].text == ":":
        rest.popleft()
        components.append(_take(rest))
    return components, [word.text for word in rest]


def of_variables(variables: Mapping[str, str]) -> list[Directive]:
    found = []
    for variable, name in _VARIABLES.items():
        if (value := variables.get(variable)) is None:
            continue
        if table.OPTIONS[name].argument is not table.Argument.NONE:
            found.append(Directive(0, name, value))
        elif value.lower() in ("", "yes") or re.fullmatch("0*[1-9][0-9]*", value):
            found.append(Directive(0, name, ""))
    return found


def split(text: str, line: int = 0) -> list[str]:
    """Unlike in a shell, a backslash works within any quotes, and # ends a word in its middle."""
    words: list[str] = []
    word: list[str] = []
    quote, escaped, begun = "", False, False
    for character in text + "\n":
        blank = character in _BLANKS and not quote and not (escaped and character == " ")
        if blank or (character == "#" and not quote and not escaped):
            # sbatch gives up the rest of a line at an empty word.
            if begun and not word:
                break
            words += ["".join(word)] if word else []
            word, escaped, begun = [], False, False
            if not blank:
                break
            continue
        begun = True
        if escaped:
            word.append(character)
            escaped = False
        elif character == "\\":
            escaped = True
        elif character == quote or (not quote and character in "\"'"):
            quote = "" if quote else character
        else:
            word.append(character)
    if quote:
        raise BadLine(line, f"The quote {quote} is never closed. Close it on the same line.")
    return words


def parse(words: Iterable[Word]) -> list[Directive]:
    found = _take(rest := collections.deque(words))
    if rest:
        advice = "Quote a value that has spaces, put no space around =, or comment it with #."
        raise BadLine(rest[0].line, f"{rest[0].text[:64]!r} is not an option. {advice}")
    return found


def _take(rest: collections.deque[Word]) -> list[Directive]:
    """Up to the first word that is no option."""
    found = []
    while rest and rest[0].text.startswith("-") and rest[0].text != "-":
        line, text = rest.popleft()
        if text == "--":
            break
        try:
            option, value, more = _long(text[2:]) if text[1] == "-" else _short(text[1:])
        except BadOption as error:
            raise BadLine(line, error) from None
        if more:
            rest.appendleft(Word(line, f"-{more}"))
        if value is None and option.argument is Argument.REQUIRED:
            if not rest:
                raise BadLine(line, f"--{option.name} has no value. Give {option.form.advice}.")
            value = rest.popleft().text
        elif value is not None and option.argument is Argument.NONE:
            raise BadLine(line, f"--{option.name} takes no value. Remove it.")
        found.append(Directive(line, option.name, value or ""))
    return found


def _long(text: str) -> tuple[table.Option, str | None, str]:
    given, equals, value = text.partition("=")
    name, known = given.lower(), [*table.OPTIONS, *table.ALIASES]
    meant = [name] if name in known else [item for item in known if item.startswith(name)]
    meant = sorted({table.ALIASES.get(item, item) for item in meant})
    if len(meant) > 1:
        raise BadOption(f"--{given} could be any of {', '.join(meant[:8])}. Write it in full.")
    return checks.look_up(meant[0] if meant else given), value if equals else None, ""


def _short(text: str) -> tuple[table.Option, str | None, str]:
    """The last result is the further letters of a cluster, as in -HO."""
    option = _BY_LETTER.get(text[0])
    if option is None:
        raise BadOption(f"sbatch has no option -{text[0]}. Use the option's long name.")
    if option.argument is Argument.NONE:
        return option, None, text[1:]
    return option, text[1:] or None, ""
