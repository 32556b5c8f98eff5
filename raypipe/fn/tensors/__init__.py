"""The operators on tensors of any kind."""

from raypipe.fn.tensors.batches import batch_permutation, permute_batch
from raypipe.fn.tensors.classes import one_hot
from raypipe.fn.tensors.filled import full, full_like, ones, ones_like, zeros, zeros_like
from raypipe.fn.tensors.normalization import normalize
from raypipe.fn.tensors.rearranging import cat, stack, transpose
from raypipe.fn.tensors.reshaping import expand_dims, reinterpret, reshape, shapes, squeeze

__all__ = [
    "batch_permutation",
    "cat",
    "expand_dims",
    "full",
    "full_like",
    "normalize",
    "one_hot",
    "ones",
    "ones_like",
    "permute_batch",
    "reinterpret",
    "reshape",
    "shapes",
    "squeeze",
    "stack",
    "transpose",
    "zeros",
    "zeros_like",
]
