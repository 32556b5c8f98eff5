"""Elementwise functions of nodes and constants, under DALI's names."""

from collections.abc import Callable
from typing import Any

from raypipe.graph.node import DataNode, apply


def _unary(function: str) -> Callable[[Any], DataNode]:
    return lambda input: apply("_arithmetic", (input,), function=function)


def _binary(function: str) -> Callable[[Any, Any], DataNode]:
    return lambda left, right: apply("_arithmetic", (left, right), function=function)


def clamp(value: Any, lo: Any, hi: Any) -> DataNode:
    return apply("_arithmetic", (value, lo, hi), function="clip")


abs, fabs, floor, ceil = map(_unary, ("absolute", "fabs", "floor", "ceil"))
sqrt, rsqrt, cbrt, exp, log, log2, log10 = map(_unary, ("sqrt", "rsqrt", "cbrt", "exp", "log", "log2", "log10"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "arcsin", "arccos", "arctan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"))
min, max, pow, fpow, atan2 = map(_binary, ("minimum", "maximum", "power", "float_power", "arctan2"))
