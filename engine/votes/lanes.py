"""A Numba type that holds one number for each fold, so that the processor fits all five at once.

Numba does not vectorise a loop as short as five. In a kernel, `load(table, i)` gives row i of a
C-contiguous array with a column for each fold, and `store` and `add` write it. Between them, the
operators + - * / work on lanes and on plain numbers, as do `larger` and `smaller`. The arithmetic
is that of doubles, so the results are the same on every processor.

Numba's disk cache does not notice a change to this file: delete `__pycache__` after one.
"""

import operator
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import njit, types
from numba.extending import intrinsic, models, overload, register_model

from tracker.engine.votes.params import FOLDS

_VECTOR = ir.VectorType(ir.DoubleType(), FOLDS)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Lanes as they are, and a number in every lane."""
    if kind == _LANES:
        return value
    number, vector = context.cast(builder, value, kind, types.float64), _VECTOR(ir.Undefined)
    for k in range(FOLDS):
        vector = builder.insert_element(vector, number, ir.IntType(32)(k))
    return vector


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    start = builder.gep(table.data, [builder.mul(row, row.type(FOLDS))])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _is_table(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.dtype == types.float64 and kind.layout == "C"


@intrinsic
def load(_: Any, table: Any, row: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return (_LANES(table, row), code) if _is_table(table) else None


@intrinsic
def store(_: Any, table: Any, row: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _vector(context, builder, arguments[2], value)
        builder.store(vector, _row(context, builder, signature, arguments), align=8)

    return (types.none(table, row, value), code) if _is_table(table) else None


@intrinsic
def every(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return _LANES(value), lambda context, builder, _, x: _vector(context, builder, x[0], value)


@intrinsic
def lane(_: Any, value: Any, k: Any) -> Any:
    """The number of fold k."""
    return types.float64(value, k), lambda _, builder, __, x: builder.extract_element(*x)


def _elementwise(instruction: Any) -> Any:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return instruction(builder, *(_vector(context, builder, *pair) for pair in pairs))

        return _LANES(a, b), code

    return apply


def _define(instruction: Any, *operators: Any) -> None:
    apply = _elementwise(instruction)
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_define(ir.IRBuilder.fadd, operator.add, operator.iadd)
_define(ir.IRBuilder.fsub, operator.sub, operator.isub)
_define(ir.IRBuilder.fmul, operator.mul, operator.imul)
_define(ir.IRBuilder.fdiv, operator.truediv)
larger = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@njit(inline="always")
def add(table: Any, row: Any, value: Any) -> None:
    store(table, row, load(table, row) + value)


@njit(inline="always")
def exp(x: Any) -> Any:
    """e^x as (e^(x/128))^128, good to 1e-9 for x up to 10 in size, and to 1e-6 up to 25."""
    x = x * (1 / 128)
    square = x * x
    high = 1 / 24 + x * (1 / 120) + square * (1 / 720)
    found = 1 + x + square * (0.5 + x * (1 / 6)) + square * square * high
    for _ in range(7):
        found = found * found
    return found
