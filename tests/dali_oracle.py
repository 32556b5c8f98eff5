"""Build one case with both libraries. DALI runs on the CPU, and raypipe on the given device."""

import numpy as np
import pytest
from helpers import compute, decoder_device, photo, samples

import raypipe

dali = pytest.importorskip("nvidia.dali")


IMAGES = [photo(*size, seed=seed) for seed, size in enumerate([(50, 70), (91, 43), (64, 64), (37, 120)])]
STACKS = [np.stack([image, image[::-1], 255 - image]) for image in IMAGES]


def in_layout(layout):
    """IMAGES, with three frames and five layers if the layout has them."""
    whole = [np.stack([np.roll(stack, 9 * layer, 2) for layer in range(5)], 1) for stack in STACKS]
    kept = [letter for letter in "FDHWC" if letter in layout]
    index = tuple(slice(None) if letter in layout else 0 for letter in "FDHWC")
    return [np.ascontiguousarray(array[index].transpose([kept.index(letter) for letter in layout])) for array in whole]


def as_type(dtype, inputs=IMAGES):
    return [array.astype(dtype) for array in inputs]


def per_sample(*values, dtype=np.float32):
    return [np.array(value, dtype) for value in values]


def with_dali(graph, *inputs, layout="", seed=0):
    @dali.pipeline_def(batch_size=len(inputs[0]), num_threads=1, device_id=None, seed=seed)
    def pipeline():
        layouts = [layout] + [""] * len(inputs)
        return graph(*(dali.fn.external_source([x], layout=own) for x, own in zip(inputs, layouts, strict=False)))

    batch = pipeline().run()[0]
    return [np.array(batch.at(i)) for i in range(len(batch))], batch.layout()


def compare(name, inputs, arguments, device, layout="HWC", most=0.0, mean=None, others=()):
    """Arguments that are lists of arrays vary by sample; strings that name a member of `types` are it.

    `others` are further inputs.
    """
    varying = {k: v for k, v in arguments.items() if isinstance(v, list) and isinstance(v[0], np.ndarray)}

    def graph(library, **extra):
        operator = library.fn
        for part in name.split("."):
            operator = getattr(operator, part)
        fixed = {k: getattr(library.types, v, v) if isinstance(v, str) else v for k, v in arguments.items()}
        return lambda *nodes: operator(
            *nodes[: 1 + len(others)], **fixed | dict(zip(varying, nodes[1 + len(others) :], strict=True)) | extra
        )

    expected, expected_layout = with_dali(graph(dali), inputs, *others, *varying.values(), layout=layout)
    if name.startswith("decoders"):
        batch = compute(graph(raypipe, device=decoder_device(device)), inputs, *others, *varying.values())
    else:
        batch = compute(graph(raypipe), inputs, *others, *varying.values(), layout=layout, device=device)
    assert (batch.device, batch.layout()) == (device, expected_layout)
    for ours, theirs in zip(samples(batch), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        error = abs(ours.astype(float) - theirs)
        assert error.max(initial=0) <= most
        assert mean is None or error.mean() <= mean
