"""Tensors, reductions and random numbers."""

import numpy as np

from operator_cases import BATCH_SIZE, FLOAT_IMAGES, IMAGES, Case, case, noise, scalars

FEATURES = noise((40, 50), (80, 1000), layout="ft", ragged=1)
PLANES = noise((3, 32, 32), (3, 375, 500), np.uint8, "CHW", ragged=1)
CLASSES = noise((), (100, 100), np.int32)
SHAPES = noise((), (224, 224, 3), np.uint8, ragged=None)

CASES = [
    case("normalize", FLOAT_IMAGES),
    case("normalize channels", IMAGES, axis_names="HW"),
    case("normalize features", FEATURES, axes=[1]),
    case("reshape", IMAGES, shape=[-1, 3]),
    case("reinterpret", FLOAT_IMAGES, dtype="UINT8"),
    case("squeeze", noise((32, 32, 1), (375, 500, 1), np.uint8), axes=[2]),
    case("expand_dims", IMAGES, axes=[0]),
    case("transpose to planes", IMAGES, perm=[2, 0, 1]),
    case("transpose to pixels", PLANES, perm=[1, 2, 0]),
    case("transpose matrix", FEATURES, perm=[1, 0]),
    case("stack", IMAGES, IMAGES),
    case("cat", FEATURES, FEATURES, axis=1),
    case("one_hot", CLASSES, num_classes=100),
    case("permute_batch", IMAGES, indices=list(range(BATCH_SIZE))[::-1]),
    case("batch_permutation"),
    Case("node.shape()", [IMAGES], lambda _, x: x.shape()),
    case("full_like", IMAGES, scalars(0, 1)),
    case("reductions.sum", FLOAT_IMAGES),
    case("reductions.min", FEATURES, axes=[0]),
    case("reductions.max", IMAGES, axes=[2]),
    case("reductions.mean", IMAGES, axes=[0, 1]),
    case("reductions.mean_square", FEATURES, axes=[1]),
    case("reductions.rms", FLOAT_IMAGES),
    case("reductions.variance", FLOAT_IMAGES, scalars(0, 1)),
    case("reductions.std_dev", IMAGES, scalars(0, 1)),
    case("random.uniform", SHAPES),
    case("random.coin_flip", SHAPES),
    case("random.normal", SHAPES),
    case("random.beta", noise((), (1000,)), alpha=0.2, beta=0.2),
    case("random.choice", noise((10,), (10,)), noise((), (10000,))),
]
