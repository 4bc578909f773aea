"""Cuts the rules' text into constructs, with their lines, and refuses what could never work.

The refusals are a kindness. What stops a rule from reaching a file or a program is `confinement`.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from balancer.rules import limits
from balancer.rules.limits import RuleError

KINDS = ("defrule", "deffunction", "deftemplate", "deffacts", "defglobal")
_REFUSALS = {
    "Rules cannot reach programs, files or the terminal": (
        "system open close with-open-file read readline read-number get-char unget-char put-char "
        "flush rewind seek tell remove rename chdir load load* save bload bsave batch batch* "
        "load-facts save-facts bload-facts bsave-facts load-instances save-instances "
        "bload-instances bsave-instances restore-instances dribble-on dribble-off fetch toss "
        "print-region get-region constructs-to-c set-locale python-function"
    ),
    "Rules get the time from the fact `clock`": "time local-time gm-time timer",
    "Rules must spell out the functions, facts and slots that they use": (
        "eval build funcall check-syntax assert-string str-assert get-fact-list fact-slot-value "
        "fact-slot-names fact-index-to-fact facts ppfact watch"
    ),
    "Rules cannot steer the engine": (
        "exit run halt reset clear refresh focus pop-focus clear-focus-stack set-break undefrule "
        "undeftemplate undeffacts undeffunction undefglobal mem-used mem-requests"
    ),
}
REFUSED = {name: reason for reason, names in _REFUSALS.items() for name in names.split()}
_TOKEN = re.compile(
    r';[^\n]*|"(?:[^"\\]|\\.)*"|[()&|~"]|[^ \t\n\f()&|~";][^ \t\n\f()&|~";<]*', re.S
)


class Token(NamedTuple):
    text: str
    line: int
    offset: int


@dataclasses.dataclass
class Form:
    """What a pair of parentheses holds."""

    line: int
    items: list["Form | Token"] = dataclasses.field(default_factory=list)

    def word(self, index: int) -> str:
        item = self.items[index] if index < len(self.items) else None
        return item.text if isinstance(item, Token) else ""

    def children(self) -> list["Form"]:
        return [item for item in self.items if isinstance(item, Form)]

    def walk(self) -> Iterator["Form"]:
        yield self
        for child in self.children():
            yield from child.walk()


class Construct(NamedTuple):
    kind: str
    name: str
    text: str
    form: Form

    @property
    def title(self) -> str:
        return f"{self.kind.removeprefix('def')} {self.name}".strip()


def tokens(text: str, line: int = 1) -> Iterator[Token]:
    counted = 0
    for match in _TOKEN.finditer(text):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        if not match[0].startswith(";"):
            yield Token(match[0], line, counted)


def parse(text: str, first_line: int = 1) -> list[Construct]:
    if len(text) > limits.TEXT_BYTES or len(text.encode(errors="replace")) > limits.TEXT_BYTES:
        raise RuleError(f"The rules exceed {limits.TEXT_BYTES >> 10} KiB. Shorten them.")
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
    if odd := re.search("[\0-\x08\x0b\x0e-\x1f\x7f\ud800-\udfff]", text):
        line = text.count("\n", 0, odd.start()) + first_line
        raise RuleError(f"{odd[0]!a} is not text. Save the rules as UTF-8.", line)
    constructs: list[Construct] = []
    unclosed: list[Form] = []
    start = 0
    for token in tokens(text, first_line):
        _check_token(token, inside=bool(unclosed))
        if token.text == "(":
            if len(unclosed) == limits.NESTING:
                problem = f"Parentheses nest more than {limits.NESTING} deep. Use a deffunction."
                raise RuleError(problem, token.line)
            start = start if unclosed else token.offset
            unclosed.append(Form(token.line))
        elif token.text == ")":
            form = unclosed.pop()
            if unclosed:
                unclosed[-1].items.append(form)
            else:
                constructs.append(_construct(form, text[start : token.offset + 1]))
        elif token.text in KINDS and len(unclosed) > 1 and not unclosed[-1].items:
            break
        else:
            unclosed[-1].items.append(token)
    if unclosed:
        problem = "This ( is never closed. Add the ) or the closing quote that is missing."
        raise RuleError(problem, unclosed[0].line)
    _check_names(constructs)
    return constructs


def _check_token(token: Token, *, inside: bool) -> None:
    if token.text == '"':
        raise RuleError('A string is never closed. Add the " here or above.', token.line)
    if token.text[0] != '"' and (odd := re.search(r"[\u2018-\u201f\u200b\ufeff]|\s", token.text)):
        problem = f"CLIPS does not know the character {odd[0]!a}. Type a plain quote or space."
        raise RuleError(problem, token.line)
    if not inside and token.text == ")":
        raise RuleError("This ) closes nothing. Remove it, or one above.", token.line)
    if not inside and token.text != "(":
        problem = f"{token.text[:40]} is outside any rule. Start a comment with ; or remove it."
        raise RuleError(problem, token.line)


def _construct(form: Form, text: str) -> Construct:
    kind = form.word(0)
    for part in form.walk():
        # `sort` calls the function that it is given.
        called = part.word(1 if part.word(0) == "sort" else 0)
        if called in REFUSED:
            raise RuleError(f"`{called}` is not allowed. {REFUSED[called]}. Remove it.", part.line)
    if kind not in KINDS:
        problem = f"({kind[:40]} cannot stand here. Begin with one of {', '.join(KINDS)}."
        raise RuleError(problem, form.line)
    name = "" if kind == "defglobal" else form.word(1)
    if kind != "defglobal" and not re.fullmatch(r"[^\W\d][-\w.]{0,62}", name):
        problem = f"This {kind} needs a name: a letter, then up to 62 letters, digits and hyphens."
        raise RuleError(problem, form.line)
    return Construct(kind, name, text, form)


def _check_names(constructs: list[Construct]) -> None:
    """CLIPS would let the second quietly replace the first."""
    first: dict[str, Construct] = {}
    for construct in constructs:
        earlier = first.setdefault(construct.title, construct)
        # A function without a body is how CLIPS declares one ahead.
        ahead = earlier.kind == "deffunction" and len(earlier.form.items) <= 3
        if earlier is not construct and construct.name and not ahead:
            problem = f"Line {earlier.form.line} already has a {construct.title}. Rename one."
            raise RuleError(problem, construct.form.line)
