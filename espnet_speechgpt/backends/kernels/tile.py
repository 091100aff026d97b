"""The one piece of vector code: a few rows times a panel of `PANEL` columns, summed in registers.

Each sum runs over the depth in order, so a row's result doesn't depend on the rows beside it.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = (config.CPU_FEATURES or get_host_cpu_features()).split(",")
LANES = 16
PANEL = 64 if "+avx512f" in _FEATURES else 16  # with `ROWS`, as many sums as the registers hold
ROWS = 6
HAS_PAIRS = "+avx512bf16" in _FEATURES
# How a panel is stored: (depth, PANEL) of a type, with rows of float32. Or (depth / 2, PANEL, 2),
# as one instruction multiplies two: `PAIRS` of bfloat16, and `INT8`, whose rows are int16.
FLOAT32, BFLOAT16, INT8, PAIRS = range(4)

_F32, _I8, _I16, _I32, _I64 = ir.FloatType(), *map(ir.IntType, (8, 16, 32, 64))
_FLOATS, _WORDS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_STORED = {FLOAT32: _F32, BFLOAT16: _I16, INT8: _I16, PAIRS: _I32}
_AHEAD = 2048  # bytes; the hardware's own prefetching stops at the end of each page


class _BFloat(ir.Type):
    def __str__(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


_HALVES = ir.VectorType(_BFloat(), 2 * LANES)


@intrinsic
def add_product(
    typer: Any,
    kind: Any,
    rows: Any,
    x: Any,
    x_step: Any,
    panel: Any,
    depth: Any,
    out: Any,
    out_step: Any,
) -> Any:
    """`out[:rows, :PANEL] += x[:rows, :depth] @ panel`, by addresses. Steps count 4-byte words."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        kind, rows, *arguments = values
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(kind, _I64(ROWS)), rows), done)
        for each in (FLOAT32, BFLOAT16, INT8, *[PAIRS] * HAS_PAIRS):
            for count in range(1, ROWS + 1):
                switch.add_case(_I64(each * ROWS + count), block := builder.append_basic_block())
                builder.position_at_end(block)
                _emit(builder, each, count, *arguments)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 8), generate


def _emit(builder: ir.IRBuilder, kind: int, rows: int, *arguments: ir.Value) -> None:
    x, x_step, panel, depth, out, out_step = arguments
    stored = ir.VectorType(_STORED[kind], LANES)
    size = 4 if kind == FLOAT32 else _STORED[kind].width // 8

    def at(base: ir.Value, index: ir.Value, step: int, more: int, holds: ir.Type) -> ir.Value:
        offset = builder.add(builder.mul(index, _I64(step)), _I64(more))
        return builder.inttoptr(builder.add(base, offset), holds.as_pointer())

    places = [(row, column) for row in range(rows) for column in range(0, PANEL, LANES)]
    targets = {(r, c): at(out, out_step, 4 * r, 4 * c, _FLOATS) for r, c in places}
    sums = {
        p: cgutils.alloca_once_value(builder, builder.load(targets[p], align=4)) for p in places
    }
    starts = [builder.add(x, builder.mul(x_step, _I64(4 * row))) for row in range(rows)]
    with cgutils.for_range(builder, depth) as loop:
        for line in range(0, PANEL * size, 64):
            _prefetch(builder, at(panel, loop.index, PANEL * size, line + _AHEAD, _I8))
        weights = {
            column: builder.load(
                at(panel, loop.index, PANEL * size, column * size, stored), align=1
            )
            for column in range(0, PANEL, LANES)
        }
        weights = {column: _widened(builder, kind, raw) for column, raw in weights.items()}
        for row, start in enumerate(starts):
            word = builder.load(at(start, loop.index, 4, 0, _I32))
            first = builder.insert_element(_WORDS(None), word, _I32(0))
            spread = builder.shuffle_vector(first, first, _WORDS([0] * LANES))
            for column, weight in weights.items():
                total = builder.load(sums[row, column])
                builder.store(_fused(builder, kind, spread, weight, total), sums[row, column])
    for place in places:
        builder.store(builder.load(sums[place]), targets[place], align=4)


def _widened(builder: ir.IRBuilder, kind: int, raw: ir.Value) -> ir.Value:
    if kind == BFLOAT16:
        return builder.shl(builder.zext(raw, _WORDS), _WORDS([16] * LANES))
    return builder.bitcast(raw, ir.VectorType(_I8, 2 * LANES)) if kind == INT8 else raw


def _fused(builder: ir.IRBuilder, kind: int, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    if kind == PAIRS:
        halves = [builder.bitcast(value, _HALVES) for value in (a, b)]
        return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, total, *halves)
    if kind == INT8:  # in the form that a compiler makes one instruction of
        wide, a = ir.VectorType(_I32, 2 * LANES), builder.bitcast(a, ir.VectorType(_I16, 2 * LANES))
        products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
        places = (_WORDS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
        pairs = builder.add(*(builder.shuffle_vector(products, products, each) for each in places))
        return builder.bitcast(builder.add(builder.bitcast(total, _WORDS), pairs), _FLOATS)
    floats = [builder.bitcast(value, _FLOATS) for value in (a, b)]
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *floats, total)


def _prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
