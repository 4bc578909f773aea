"""Parses RADL with the `radl` package, after turning EC3's additions into its grammar.

That package is under the GPL. Only this module imports it, and only `sluice import` gets here.
"""

import copy
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from radl import radl_parse

from sluice.sites.recipes import model
from sluice.sites.recipes.model import BadRecipe

_STARTS = ("system", "network", "deploy", "configure", "contextualize", "ansible", "description")
_FLAGS = ("true", "false", "yes", "no")


class Feature(NamedTuple):
    line: int
    operator: str
    value: object
    unit: str


@dataclasses.dataclass
class Sentence:
    keyword: str
    name: str
    line: int
    features: dict[str, Feature] = dataclasses.field(default_factory=dict, repr=False)
    count: object = 0
    cloud: bool = False
    templates: list[str] = dataclasses.field(default_factory=list)
    """The words after `ec3_templates contains`."""


def parse(text: str) -> list[Sentence]:
    """Names and keys come back in lower case."""
    parser = radl_parse.RADLParser()
    return [_sentence(parser, tokens) for tokens in _split(_tokens(parser.lexer, text))]


def _tokens(lexer: Any, text: str) -> Iterator[Any]:
    text = re.sub(r"(?im)^[ \t]*@end\b", "@end", re.sub(r"(?i)@begin\b", "@begin", text))
    # The package would make up a password, and it fails on one of ten letters or more.
    text = re.sub(r"'random\(\d+\)'", "''", text) + "\n"
    lexer.lexstateerrorf = dict.fromkeys(lexer.lexstateerrorf, _stray)
    lexer.begin("INITIAL")
    lexer.input(text)
    line, position = 1, 0
    try:
        for token in lexer:
            # The package does not count the lines within a string.
            line, position = line + text.count("\n", position, token.lexpos), token.lexpos
            token.lineno = line
            if token.type == "VAR":
                token.value = token.value.lower()
                token.type = radl_parse.RADLParser.reserved.get(token.value, "VAR")
            if token.type != "RECIPE_LINE":
                yield token
    except (IndexError, ValueError):
        raise _unreadable(text.count("\n", 0, lexer.lexpos) + 1) from None


def _stray(token: Any) -> Any:
    """The package skips what it does not know, and so reads -1 as 1."""
    if negative := re.match(r"-\d{1,9}\b", token.value):
        token.type, token.value = "NUMBER", int(negative[0])
        token.lexer.skip(negative.end())
        return token
    if not token.value[0].isspace():
        raise ValueError
    token.lexer.skip(1)
    return None


def _split(tokens: Iterator[Any]) -> Iterator[list[Any]]:
    sentence: list[Any] = []
    depth = 0
    for token in tokens:
        word = token.value if token.type != "STRING" else None
        if depth == 0 and word in (*_STARTS, "include"):
            if sentence:
                yield sentence
            sentence = []
        elif depth == 0 and (not sentence or sentence[-1].type == "RPAREN"):
            raise _unreadable(token.lineno)
        sentence.append(token)
        depth += (token.type == "LPAREN") - (token.type == "RPAREN")
        if depth > model.MAX_DEPTH:
            raise BadRecipe(f"line {token.lineno}", f"nest at most {model.MAX_DEPTH} brackets.")
    if depth:
        raise BadRecipe(f"line {sentence[0].lineno}", "close this bracket, or its @begin by @end.")
    if sentence:
        yield sentence


def _sentence(parser: Any, tokens: list[Any]) -> Sentence:
    named = len(tokens) > 1 and tokens[1].type == "VAR"
    found = Sentence(tokens[0].value, tokens[1].value if named else "", tokens[0].lineno)
    if found.keyword not in ("system", "network", "deploy"):
        return found
    line = found.line
    found.templates = [
        str(word.value).lower()
        for key, sign, word in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if (key.value, sign.type, word.type) == ("ec3_templates", "CONTAINS", "STRING")
    ]

    def feed() -> Iterator[Any]:
        nonlocal line
        for token in _plain(tokens):
            line = token.lineno
            yield token

    try:
        source = feed()
        parsed = parser.yacc.parse(lexer=parser.lexer, tokenfunc=lambda: next(source, None))
    except Exception as error:  # It raises plain ones too, and their texts quote the recipe.
        if re.search("Conflict adding|Disjoint intervals", str(error)[:80]):
            raise BadRecipe(f"line {found.line}", "two values here contradict. Drop one.") from None
        raise _unreadable(line) from None
    for deploy in parsed.deploys:
        found.count, found.cloud = deploy.vm_number, bool(deploy.cloud_id)
    for aspect in (*parsed.systems, *parsed.networks):
        for item in aspect.features:  # A lower bound comes before an upper one.
            feature = Feature(item.line or found.line, item.operator, item.value, item.unit or "")
            found.features.setdefault(item.prop, feature)
    return found


def _plain(tokens: list[Any]) -> Iterator[Any]:
    """Rewrites `= system wn`, `= true` and `contains 'word'`."""
    before = ""
    for token in tokens:
        if before == "EQ" and token.type in ("SYSTEM", "NETWORK"):
            before = "REFERENCE"
            continue
        if token.type == "VAR" and (
            before == "REFERENCE" or (before == "EQ" and token.value in _FLAGS)
        ):
            yield _like(token, "STRING", token.value)
        elif token.type == "STRING" and before == "CONTAINS":
            yield from (_like(token, *it) for it in (("LPAREN", "("), ("RPAREN", ")")))
        else:
            yield token
        before = token.type


def _like(token: Any, kind: str, value: str) -> Any:
    twin = copy.copy(token)
    twin.type, twin.value = kind, value
    return twin


def _unreadable(line: int) -> BadRecipe:
    remedy = "Check its brackets, its `and`s, and that text is in 'single quotes'."
    return BadRecipe(f"line {line}", f"this is not RADL. {remedy}")
