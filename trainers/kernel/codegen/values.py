"""Run-time scalars, vectors and pointers, whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ..records import PANEL_WIDTH, get_field_types

BOOL, BYTE, INT32, INT64 = (ir.IntType(width) for width in (1, 8, 32, 64))
FLOAT32, FLOAT64, POINTER = ir.FloatType(), ir.DoubleType(), ir.PointerType()
_SCALAR_TYPES = {np.int32: INT32, np.int64: INT64, int: INT64, np.float32: FLOAT32, np.float64: FLOAT64, float: FLOAT64}
_PROMOTION_ORDER = [BOOL, INT32, INT64, FLOAT32, FLOAT64]
ROW = ir.VectorType(FLOAT32, PANEL_WIDTH)
"""One row of a panel. LLVM splits it into registers, whose independent instructions hide each other's latency."""
_FIELD_BYTES = 8


class _Trace:
    """The state of the compilation in progress."""

    builder: ir.IRBuilder
    lane_count: int
    subroutines: dict[Any, ir.Function]


trace = _Trace()


def get_vector_type(element_type: ir.Type = FLOAT32) -> ir.VectorType:
    """Return the type of a vector that fills one register."""
    return ir.VectorType(element_type, trace.lane_count)


def _get_element_type(value_type: ir.Type) -> ir.Type:
    return value_type.element if isinstance(value_type, ir.VectorType) else value_type


def _is_integer(value_type: ir.Type) -> bool:
    return isinstance(_get_element_type(value_type), ir.IntType)


def convert(value: Any, target_type: ir.Type) -> Value:
    """Return a `Value` or a Python number as `target_type`. A scalar is broadcast to a vector."""
    builder, element_type = trace.builder, _get_element_type(target_type)
    if not isinstance(value, Value):
        constant = element_type(value if _is_integer(target_type) else float(value))
        return Value(constant if element_type == target_type else target_type([constant] * target_type.count))
    if value.type == target_type:
        return value
    if element_type != target_type and not isinstance(value.type, ir.VectorType):
        vector = builder.insert_element(target_type(None), convert(value, element_type).raw, INT32(0))
        return Value(builder.shuffle_vector(vector, vector, ir.VectorType(INT32, target_type.count)(None)))
    source_type = _get_element_type(value.type)
    is_widening = _PROMOTION_ORDER.index(source_type) < _PROMOTION_ORDER.index(element_type)
    if _is_integer(source_type) != _is_integer(element_type):
        cast = builder.sitofp if is_widening else builder.fptosi
    elif _is_integer(source_type):
        cast = builder.sext if is_widening else builder.trunc
    else:
        cast = builder.fpext if is_widening else builder.fptrunc
    return Value(cast(value.raw, target_type))


def promote(*operands: Any) -> list[ir.Value]:
    """Return the operands in a common type: that of the widest vector or, without one, of the widest scalar."""
    types = [operand.type for operand in operands if isinstance(operand, Value)] or [INT64]
    vector_types = [value_type for value_type in types if isinstance(value_type, ir.VectorType)]
    common_type = max(vector_types or types, key=lambda item: _PROMOTION_ORDER.index(_get_element_type(item)))
    return [convert(operand, common_type).raw for operand in operands]


def _define_operator(integer_name: str, float_name: str = "", is_reflected: bool = False) -> Callable[..., Value]:
    def apply_operator(self: Value, other: Any) -> Value:
        left, right = promote(other, self) if is_reflected else promote(self, other)
        if _is_integer(left.type):
            return Value(getattr(trace.builder, integer_name)(left, right))
        # The only liberty is fused multiply-add: sums keep their order, and NaN and infinity propagate.
        return Value(getattr(trace.builder, float_name)(left, right, flags=["contract"]))

    return apply_operator


def _define_comparison(symbol: str) -> Callable[..., Any]:
    def compare_values(self: Value, other: Any) -> Value:
        left, right = promote(self, other)
        compare = trace.builder.icmp_signed if _is_integer(left.type) else trace.builder.fcmp_ordered
        return Value(compare(symbol, left, right))

    return compare_values


class Value:
    """A scalar or a vector. A comparison with NaN is false, and `>>` is a logical shift."""

    def __init__(self, raw: ir.Value) -> None:
        self.raw, self.type = raw, raw.type

    __add__ = __radd__ = _define_operator("add", "fadd")
    __mul__ = __rmul__ = _define_operator("mul", "fmul")
    __sub__, __rsub__ = _define_operator("sub", "fsub"), _define_operator("sub", "fsub", True)
    __truediv__, __rtruediv__ = _define_operator("", "fdiv"), _define_operator("", "fdiv", True)
    __floordiv__, __mod__ = _define_operator("udiv"), _define_operator("urem")
    __and__, __or__ = _define_operator("and_"), _define_operator("or_")
    __xor__ = __rxor__ = _define_operator("xor")
    __lshift__, __rshift__ = _define_operator("shl"), _define_operator("lshr")
    __lt__, __le__, __gt__, __ge__ = map(_define_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _define_comparison("=="), _define_comparison("!=")

    def __neg__(self) -> Value:
        return Value(trace.builder.fneg(self.raw))

    def __bool__(self) -> bool:
        raise TypeError("A Value is unknown at compile time. Use `when`, `branch` or `select`.")

    def reinterpret_bits(self, element_type: ir.Type) -> Value:
        """Return the vector's bits as lanes of `element_type`."""
        return Value(trace.builder.bitcast(self.raw, ir.VectorType(element_type, self.type.count)))


class Pointer:
    """The address of an array of `element_type`: a numpy scalar type, or a record, whose fields are attributes."""

    def __init__(self, raw: ir.Value, element_type: Any) -> None:
        self.raw, self.element_type = raw, element_type

    def __add__(self, offset: Any) -> Pointer:
        is_record = issubclass(self.element_type, tuple)
        size = len(self.element_type._fields) * _FIELD_BYTES if is_record else np.dtype(self.element_type).itemsize
        byte_offset = (convert(offset, INT64) * size).raw
        return Pointer(trace.builder.gep(self.raw, [byte_offset], source_etype=BYTE), self.element_type)

    def __getitem__(self, index: Any) -> Value:
        value = Value(trace.builder.load((self + index).raw, typ=_SCALAR_TYPES[self.element_type]))
        return convert(value, INT64) if _is_integer(value.type) else value

    def __setitem__(self, index: Any, value: Any) -> None:
        trace.builder.store(convert(value, _SCALAR_TYPES[self.element_type]).raw, (self + index).raw)

    def __getattr__(self, name: str) -> Any:
        field_types, builder = get_field_types(self.element_type), trace.builder
        address = Pointer(self.raw, np.int64) + list(field_types).index(name)
        is_scalar = field_types[name] in (int, float)
        raw = builder.load(address.raw, typ=_SCALAR_TYPES[field_types[name]] if is_scalar else POINTER)
        raw.set_metadata("invariant.load", builder.module.add_metadata([]))  # the kernel never writes a record
        return Value(raw) if is_scalar else Pointer(raw, field_types[name])

    def load_vector(self, index: Any = 0, lane_count: int = 0) -> Value:
        """Return the vector that starts at `index`. By default it fills one register."""
        vector_type = ir.VectorType(_SCALAR_TYPES[self.element_type], lane_count or trace.lane_count)
        return Value(trace.builder.load((self + index).raw, typ=vector_type, align=4))

    def store_vector(self, index: Any, vector: Value) -> None:
        """Write `vector` from `index` on."""
        trace.builder.store(vector.raw, (self + index).raw, align=4)

    def load_row(self, row: Any = 0) -> Value:
        """Return one row of the panel at this address."""
        return self.load_vector(row * PANEL_WIDTH, PANEL_WIDTH)

    def store_row(self, row: Any, value: Any) -> None:
        """Write one row of the panel at this address. A scalar fills it."""
        self.store_vector(row * PANEL_WIDTH, convert(value, ROW))

    def prefetch(self, index: Any = 0) -> None:
        """Request the cache line at `index`, which need not be within bounds."""
        for_reading, locality, is_data = INT32(0), INT32(3), INT32(1)
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), (self + index).raw, for_reading, locality, is_data)


class Variable:
    """A local that run-time control flow can assign. LLVM keeps it in a register."""

    def __init__(self, initial_value: Any, value_type: ir.Type | None = None) -> None:
        self._type = value_type or promote(initial_value)[0].type
        with trace.builder.goto_entry_block():
            self._address = trace.builder.alloca(self._type)
        self.value = initial_value

    @property
    def value(self) -> Any:
        """The value last assigned."""
        return Value(trace.builder.load(self._address, typ=self._type))

    @value.setter
    def value(self, value: Any) -> None:
        trace.builder.store(convert(value, self._type).raw, self._address)


def call_intrinsic(name: str, return_type: ir.Type, *arguments: ir.Value) -> Value:
    """Call the LLVM intrinsic `name`."""
    module = trace.builder.module
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return Value(trace.builder.call(module.globals.get(name) or ir.Function(module, function_type, name), arguments))
