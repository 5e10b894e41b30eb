"""Elementary functions of float32 vectors, accurate to a few times 1e-7. They propagate NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from .control_flow import maximum, select
from .values import BOOL, FLOAT32, INT32, Value, call_intrinsic, convert, get_vector_type, promote, trace

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_ROUNDING_SHIFT = 1.5 * 2**_MANTISSA_BITS
"""Adding it rounds to an integer, which the sum's low bits then hold."""
_LN2_HIGH = 355 / 512
"""Has so few bits that its products with exponents are exact."""
_ERFC_SCALE, _ERFC_COEFFICIENTS = 0.3275911, (0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Abramowitz and Stegun, formula 7.1.26."""


def call_math(name: str, *operands: Any) -> Value:
    """Apply the LLVM intrinsic `name`, such as sqrt, fabs, copysign or pow, to scalars or vectors."""
    raws = promote(*operands)
    value_type = raws[0].type
    is_vector = isinstance(value_type, ir.VectorType)
    suffix = f"v{value_type.count}{value_type.element.intrinsic_name}" if is_vector else value_type.intrinsic_name
    return call_intrinsic(f"llvm.{name}.{suffix}", value_type, *raws)


def broadcast(value: Any) -> Value:
    """Return a float32 vector with `value` in every lane."""
    return convert(value, get_vector_type())


def get_lane_indices(lane_count: int) -> Value:
    """Return the int32 vector 0, 1, 2, …"""
    return Value(ir.VectorType(INT32, lane_count)(list(range(lane_count))))


def list_lanes(vector: Value) -> list[Value]:
    """Return the scalars of `vector`."""
    return [Value(trace.builder.extract_element(vector.raw, INT32(lane))) for lane in range(vector.type.count)]


def is_any_lane_true(conditions: Value) -> Value:
    """Return the disjunction of a vector of comparisons."""
    return call_intrinsic(f"llvm.vector.reduce.or.v{conditions.type.count}i1", BOOL, conditions.raw)


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient if coefficient else result * x
    return result


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Return the power of two s and the small r with exp(x) = s + s r, for x ≤ 0. On underflow, s is 0."""
    x = maximum(x, -_EXPONENT_BIAS * math.log(2))
    shifted = x * (1 / math.log(2)) + _ROUNDING_SHIFT
    exponent = shifted - _ROUNDING_SHIFT
    remainder = x - exponent * _LN2_HIGH - exponent * (math.log(2) - _LN2_HIGH)
    power = ((shifted.reinterpret_bits(INT32) + _EXPONENT_BIAS) << _MANTISSA_BITS).reinterpret_bits(FLOAT32)
    return power, _evaluate_polynomial(remainder, [0, *(1 / math.factorial(order) for order in range(1, 7))])


def compute_exp(x: Value) -> Value:
    """Return exp(x) for x ≤ 0."""
    power, remainder = _split_exp(x)
    return power * remainder + power


def compute_log1p(x: Value) -> Value:
    """Return log(1 + x) for x in [0, 1], from the series of atanh."""
    ratio = x / (x + 2)
    return ratio * _evaluate_polynomial(ratio * ratio, [2 / order for order in range(1, 15, 2)])


def compute_log(x: Value) -> Value:
    """Return log(x) for finite x ≥ 1."""
    exponent = (x.reinterpret_bits(INT32) >> _MANTISSA_BITS) - _EXPONENT_BIAS
    inverse_power = ((_EXPONENT_BIAS - exponent) << _MANTISSA_BITS).reinterpret_bits(FLOAT32)
    return convert(exponent, x.type) * math.log(2) + compute_log1p(x * inverse_power - 1)


def compute_sigmoid(x: Value) -> tuple[Value, Value]:
    """Return the logistic function and its derivative."""
    exponential = compute_exp(-call_math("fabs", x))
    larger = 1 / (exponential + 1)
    smaller = exponential * larger
    return select(x < 0, smaller, larger), smaller * larger


def compute_tanh(x: Value) -> Value:
    """Return tanh(x), from exp(−2|x|) − 1, which keeps its relative accuracy near 0."""
    power, remainder = _split_exp(call_math("fabs", x) * -2)
    expm1 = power * remainder + (power - 1)
    return call_math("copysign", expm1 / (expm1 + 2), x)


def compute_normal_distribution(x: Value) -> tuple[Value, Value]:
    """Return the standard normal distribution function and its density."""
    exponential = compute_exp(x * x * -0.5)
    t = 1 / (call_math("fabs", x) * (_ERFC_SCALE / math.sqrt(2)) + 1)
    tail = _evaluate_polynomial(t, [coefficient / 2 for coefficient in _ERFC_COEFFICIENTS]) * exponential
    return select(x < 0, tail, 1 - tail), exponential * (1 / math.sqrt(2 * math.pi))


def compute_sine_and_cosine(turns: Value) -> tuple[Value, Value]:
    """Return the sine and cosine of 2π `turns`, from the Taylor series of half the angle."""
    half_angle = (turns - call_math("rint", turns)) * math.pi
    square = half_angle * half_angle
    series = [(-1) ** (order // 2) / math.factorial(order) for order in range(13)]
    sine, cosine = half_angle * _evaluate_polynomial(square, series[1::2]), _evaluate_polynomial(square, series[::2])
    return 2 * sine * cosine, 1 - 2 * sine * sine
