"""Reads options as sbatch does: its own quoting, then getopt_long."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_bridge.slurm.sbatch import checks, table
from slurm_bridge.slurm.sbatch.checks import BadOption
from slurm_bridge.slurm.sbatch.table import Argument

_BLANKS = " \t\v\f\r\n"
_BY_LETTER = {option.letter: option for option in table.OPTIONS.values() if option.letter}
_MAGIC = re.compile("#SBATCH|#SLURM")
_LOOKALIKE = re.compile(r"\s*#(SBATCH|SLURM)\s+-", re.IGNORECASE)
_FOREIGN = re.compile(r"#(PBS|BSUB)\s")
_SEPARATOR = re.compile(r"\s*(hetjob|packjob)(\s|$)", re.IGNORECASE)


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


def read(script: str) -> tuple[list[Directive], list[Remark]]:
    """A script's directives, and a remark on each line that only seems to be one."""
    words: list[Word] = []
    remarks = []
    ended = ""
    for number, line in enumerate(script.split("\n"), 1):
        magic = _MAGIC.match(line)
        if magic and not ended and _SEPARATOR.match(line, magic.end()):
            ended = "a pod is one job, so only the first component is carried"
        if magic and ended:
            remarks.append(Remark(number, f"Left out: {ended}."))
        elif magic:
            words += [Word(number, text) for text in split(line[magic.end() :], number)]
        elif _LOOKALIKE.match(line):
            advice = "sbatch reads only #SBATCH, in capitals, at the start of a line"
            remarks.append(Remark(number, f"Left out: {advice}."))
        elif _FOREIGN.match(line):
            remarks.append(Remark(number, "Left out: rewrite it as an #SBATCH line."))
        elif line.strip(_BLANKS)[:1] not in ("", "#"):
            ended = ended or f"sbatch reads nothing after the first command, on line {number}"
    found = list(parse(words))
    remarks += [item for item in found if isinstance(item, Remark)]
    return [item for item in found if isinstance(item, Directive)], remarks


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


def parse(words: Iterable[Word]) -> Iterator[Directive | Remark]:
    """An unknown option is only remarked on, as it may be a plugin's."""
    rest = collections.deque(words)
    while rest:
        line, text = rest.popleft()
        if not text.startswith("-") or not text.strip("-"):
            advice = "Quote a value that has spaces, put no space around =, or comment it with #."
            raise BadLine(line, f"{text[:64]!r} is not an option. {advice}")
        try:
            option, value, more = _long(text[2:]) if text[1] == "-" else _short(text[1:])
        except BadOption as error:
            yield Remark(line, str(error))
            if "=" not in text and rest and rest[0].line == line and rest[0].text[:1] != "-":
                rest.popleft()
            continue
        if more:
            rest.appendleft(Word(line, f"-{more}"))
        if value is None and option.argument is Argument.REQUIRED:
            if not rest:
                raise BadLine(line, f"--{option.name} has no value. Give {option.form.advice}.")
            value = rest.popleft().text
        elif value is not None and option.argument is Argument.NONE:
            raise BadLine(line, f"--{option.name} takes no value. Remove it.")
        yield Directive(line, option.name, value or "")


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
