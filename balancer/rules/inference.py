"""One run of CLIPS, inside the worker.

It calls the C interface that clipspy carries. The classes around that are several times slower, and
never release a fact. Each run has a new environment, so that none can learn from the one before.
"""

import collections
from collections.abc import Callable
from typing import Any

import clips
from clips._clips import ffi, lib

from balancer.rules import limits
from sluice.core.resources.kinds import Json

NO_CONSTRUCT = -1


class _Failure(Exception):
    pass


class _Output:
    """A router, as clipspy calls one."""

    def __init__(self) -> None:
        self.errors = ""
        self.printed = ""

    def query(self, name: str) -> bool:
        return name in ("stdout", "stderr", "stdwrn")

    def write(self, name: str, text: str) -> None:
        if name == "stderr" and len(self.errors) < 4 * limits.TEXT_BYTES:
            self.errors += text
        elif name == "stdout":
            self.printed += text[: limits.PRINTED_CHARACTERS - len(self.printed)]

    def exit(self, code: int) -> None:
        pass


def infer(program: Json, request: Json, working_on: Callable[[int], None]) -> Json:
    run = _Run(program["constructs"], working_on)
    try:
        run.load(program["templates"], request["facts"])
        if not request["fire"]:
            return {}
        run.fire()
        found = {name: run.read(name, slots) for name, slots in program["read"].items()}
        return {"found": found, "printed": run.output.printed}
    except _Failure as failure:
        return dict(failure.args[0])
    finally:
        lib.DestroyEnvironment(run.env)


class _Run:
    def __init__(self, constructs: list[list[str]], working_on: Callable[[int], None]) -> None:
        self.constructs = constructs
        self.working_on = working_on
        self.rules = {
            name.encode(): number
            for number, (kind, name, _) in enumerate(constructs)
            if kind == "defrule"
        }
        self.env = lib.CreateEnvironment()
        self.value = ffi.new("CLIPSValue *")
        self.output = _Output()
        # CLIPS keeps both pointers.
        self.router = ffi.new("char[]", b"sluice"), ffi.new_handle(self.output)
        reading = lib.read_function, lib.unread_function
        callbacks = lib.query_function, lib.write_function, *reading, lib.exit_function
        # Last in line, or it would be asked about each character that CLIPS parses.
        lib.DeleteRouter(self.env, b"fileio")
        lib.AddRouter(self.env, self.router[0], -1, *callbacks, self.router[1])

    def load(self, templates: list[str], facts: Json) -> None:
        lib.Eval(self.env, b"(seed 1)", ffi.NULL)
        for text in templates:
            self._check(lib.Build(self.env, text.encode()))
        for number, (kind, _, _) in enumerate(self.constructs):
            if kind != "defrule":
                self._build(number)
        self.working_on(NO_CONSTRUCT)
        lib.Reset(self.env)
        self._check()
        for name, table in facts.items():
            self._assert(name, **table)
        # After the facts: each rule then matches them as it is built, and is blamed for its cost.
        for number in self.rules.values():
            self._build(number)

    def fire(self) -> None:
        firing = lib.FindDefglobal(self.env, b"sluice-rule")
        counts: collections.Counter[bytes] = collections.Counter()
        last = None
        for fired in range(limits.FIRINGS + 1):
            activation = lib.GetNextActivation(self.env, ffi.NULL)
            if activation == ffi.NULL:
                self.working_on(NO_CONSTRUCT)
                return
            if fired == limits.FIRINGS:
                break
            name = ffi.string(lib.ActivationRuleName(activation))
            if name != last:
                last = name
                self.working_on(self.rules[name])
                self.value.value = lib.CreateString(self.env, name)
                lib.DefglobalSetValue(firing, self.value)
            counts[name] += 1
            lib.Run(self.env, 1)
            self._check()
        self.working_on(self.rules[max(counts, key=counts.__getitem__)])
        raise _Failure({"restless": True})

    def read(self, name: str, slots: list[str]) -> list[Json]:
        template = lib.FindDeftemplate(self.env, name.encode())
        found, fact = [], ffi.NULL
        while (fact := lib.GetNextFactInTemplate(template, fact)) != ffi.NULL:
            row = {}
            for slot in slots:
                lib.GetFactSlot(fact, slot.encode(), self.value)
                row[slot] = _plain(self.value)
            found.append(row)
        return found

    def _build(self, number: int) -> None:
        self.working_on(number)
        self._check(lib.Build(self.env, self.constructs[number][2].encode()))

    def _assert(self, name: str, slots: list[str], symbols: list[str], rows: list[Any]) -> None:
        builder = lib.CreateFactBuilder(self.env, name.encode())
        columns = [(slot.encode(), slot in symbols) for slot in slots]
        for row in rows:
            for (slot, is_symbol), item in zip(columns, row, strict=True):
                self.value.value = self._atom(item, is_symbol)
                self._check(lib.FBPutSlot(builder, slot, self.value))
            lib.FBAssert(builder)
        lib.FBDispose(builder)

    def _atom(self, item: Any, is_symbol: bool) -> Any:
        if isinstance(item, str):
            create = lib.CreateSymbol if is_symbol else lib.CreateString
            # C would end the text at a NUL, and so take one name for another.
            return create(self.env, item.replace("\0", "?").encode(errors="replace"))
        if isinstance(item, list):
            builder = lib.CreateMultifieldBuilder(self.env, len(item))
            for part in item:
                self.value.value = self._atom(part, is_symbol)
                lib.MBAppend(builder, self.value)
            whole = lib.MBCreate(builder)
            lib.MBDispose(builder)
            return whole
        if is_symbol:
            return lib.CreateBoolean(self.env, bool(item))
        # To a pattern, 2.0 is not 2.
        if abs(item) < 2**53 and item == int(item):
            return lib.CreateInteger(self.env, int(item))
        return lib.CreateFloat(self.env, item)

    def _check(self, code: int = 0) -> None:
        if code or self.output.errors:
            raise _Failure({"error": self.output.errors or f"CLIPS gave the code {code}."})


def _plain(value: Any) -> Any:
    """A symbol becomes an object, to be told from a string."""
    kind, types = value.header.type, clips.common.CLIPSType
    if kind in (types.STRING, types.SYMBOL):
        text = ffi.string(value.lexemeValue.contents).decode(errors="replace")
        return text if kind == types.STRING else {"symbol": text}
    if kind == types.INTEGER:
        return value.integerValue.contents
    if kind == types.FLOAT:
        return value.floatValue.contents
    if kind == types.MULTIFIELD:
        parts = value.multifieldValue
        return [_plain(parts.contents + index) for index in range(parts.length)]
    return None
