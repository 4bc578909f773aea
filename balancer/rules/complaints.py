"""Turns what CLIPS printed about a construct into a line, a cause and a remedy."""

import difflib
import re
from collections.abc import Iterable, Sequence

from balancer.rules import facts, proposals, source
from balancer.rules.limits import RuleError

_LONGEST_CAUSE = 300
_GROUPINGS = ("and", "or", "not", "exists", "forall", "logical")


def explain(
    printed: str, blamed: source.Construct | None, constructs: Sequence[source.Construct]
) -> RuleError:
    # CLIPS gives its messages, each after a code, then the construct as far as it could read it.
    messages, _, echo = printed[:200_000].partition("\nERROR:\n")
    first = re.sub(r"^\s*\[\w+\] ", "", messages).partition("\n[")[0]
    cause = " ".join(first.split())[:_LONGEST_CAUSE]
    # One rule's fact may break another's pattern.
    if matching := re.search(r"Of pattern #\d+ in rule (\S+)\n", messages):
        blamed = next((c for c in constructs if c.title == f"rule {matching[1]}"), blamed)
    if blamed is None:
        return RuleError(f"{cause} Check the deffacts and defglobals.")
    if not echo:
        remedy = "Correct it, or test the value first."
        return RuleError(f"The {blamed.title} failed: {cause} {remedy}", blamed.form.line)
    read = list(source.tokens(blamed.text, blamed.form.line))[: len(list(source.tokens(echo)))]
    line, remedy = _advise(cause, blamed, read)
    cause = cause.replace("CE #", "pattern ").replace("RHS of defrule", "the actions")
    return RuleError(f"In the {blamed.title}: {cause} {remedy}", line)


def _advise(cause: str, blamed: source.Construct, read: list[source.Token]) -> tuple[int, str]:
    words = [token.text for token in read]
    line = read[-1].line if read else blamed.form.line
    if pattern := re.search(r"CE #(\d+)", cause):
        lines = dict(enumerate(_pattern_lines(blamed.form), 1))
        line = lines.get(int(pattern[1]), blamed.form.line)
    if variable := re.search(r"Undefined variable (\S+)", cause):
        actions = read[words.index("=>") :] if "=>" in words else read
        line = next((token.line for token in actions if token.text == variable[1]), line)
    if variable or "before being defined" in cause:
        return line, "Bind it first, in a pattern above or with `bind`."
    if unknown := re.search(r"Invalid slot '(.*)' not defined .* '(.*)'", cause):
        slot, name = unknown.groups()
        known = facts.KINDS[name].slots if name in facts.KINDS else proposals.TEMPLATES.get(name)
        return line, _suggest(slot, [s for s in known or () if s != "rule"])
    if unknown := re.search(r"Missing function declaration for '(.*)'", cause):
        if unknown[1] in proposals.TEMPLATES:
            return line, f"Write (assert ({unknown[1]} ...))."
        return line, "Check its spelling, and that of the fact around it, or define it above."
    if "requires a value" in cause:
        return line, "Add that slot."
    if wrong := re.search(r"allowed (types|values) for slot '(.*)'", cause):
        types = (
            kind.slots[wrong[2]].type for kind in facts.KINDS.values() if wrong[2] in kind.slots
        )
        if allowed := re.search(r"allowed-symbols ([^)]*)", next(types, "")):
            return line, f"Write one of {allowed[1].replace(' ', ', ')}, without quotes."
        return line, "Put names in double quotes, and numbers in none."
    if "Syntax Error" in cause and words[-3:-2] == words[-1:] == ["("] and "=>" not in words:
        if words[-2] == "assert":
            return line, "Put => between the patterns and the actions."
        return (
            line,
            f"There is no kind of fact `{words[-2][:40]}`. {_suggest(words[-2], facts.KINDS)}",
        )
    return line, "Correct it."


def _pattern_lines(form: source.Form) -> Iterable[int]:
    for item in form.items:
        if isinstance(item, source.Token):
            if item.text == "=>":
                return
        elif item.word(0) in _GROUPINGS:
            yield from _pattern_lines(item)
        elif item.word(0) != "declare":
            yield item.line


def _suggest(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Use one of {', '.join(names)}." if names else "Check its spelling."
