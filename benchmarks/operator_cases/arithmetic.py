"""Expressions and casts."""

import numpy as np

from operator_cases import FLOAT_IMAGES, IMAGES, Case, case, scalars

CHANNELS = np.float32([0.9, 1.0, 1.1])

CASES = [
    Case("a + b", [FLOAT_IMAGES, FLOAT_IMAGES], lambda _, a, b: a + b),
    Case("bytes / 255", [IMAGES], lambda _, x: x / 255),
    Case("x * scalar", [FLOAT_IMAGES, scalars(0, 1)], lambda _, x, k: x * k),
    Case("x * channels", [FLOAT_IMAGES], lambda _, x: x * CHANNELS),
    Case("x > 50", [IMAGES], lambda _, x: x > 50),
    Case("x[4:-4, 4:-4]", [IMAGES], lambda _, x: x[4:-4, 4:-4]),
    Case("math.clamp", [FLOAT_IMAGES], lambda library, x: library.math.clamp(x, 0.2, 0.8)),
    Case("math.exp", [FLOAT_IMAGES], lambda library, x: library.math.exp(x)),
    Case("math.sqrt", [FLOAT_IMAGES], lambda library, x: library.math.sqrt(x)),
    case("cast to float", IMAGES, dtype="FLOAT"),
    case("cast to bytes", FLOAT_IMAGES, dtype="UINT8"),
]
