"""Passes a tuple of arrays by its address.

Numba copies a tuple into every call, at seven words or more for each array. For the World, that
costs more than most of the engine's functions do, both to run and to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

T = TypeVar("T")


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference to {target}")


@extending.register_model(_Reference)
class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, type_: _Reference) -> None:
        super().__init__(models, type_, models.lookup(type_.target).get_value_type().as_pointer())


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, type_: _Reference, name: str) -> Any:
        return type_.target[type_.target.fields.index(name)]


def _load(context: Any, builder: Any, type_: _Reference, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, type_.target.fields.index(name)))


def _to(typing: Any, target: Any) -> Any:
    def store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if target == types.none:
            return arguments[0]
        return cgutils.alloca_once_value(builder, arguments[0])

    return (target if target == types.none else _Reference(target))(target), store


extending.lower_getattr_generic(_Reference)(_load)
# Stands for a NamedTuple, or None, until the function that calls this returns.
to = cast(Callable[[T], T], extending.intrinsic(_to))
