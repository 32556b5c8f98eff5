"""Which of DALI's operators raypipe lacks, and what a program that asks for one is told."""

import functools
from types import ModuleType
from typing import Any, NoReturn

from raypipe.errors import did_you_mean

_CURRENT_NAMES = """
audio_resample batch_permutation bb_flip bbox_paste bbox_rotate box_encoder brightness brightness_contrast cast
cast_like cat clahe color_space_conversion color_twist constant contrast coord_flip coord_transform copy crop
crop_mirror_normalize debayer decoders.audio decoders.image decoders.image_crop decoders.image_random_crop
decoders.image_slice decoders.inflate decoders.numpy decoders.video dl_tensor_python_function dump_image
element_extract equalize erase expand_dims experimental.dilate experimental.erode experimental.filter
experimental.inputs.video experimental.median_blur experimental.readers.fits experimental.remap
experimental.warp_perspective external_source fast_resize_crop_mirror filter flip full full_like gaussian_blur
get_property grid_mask hsv hue io.file.read jitter jpeg_compression_distortion laplacian lookup_table mel_filter_bank
mfcc multi_paste noise.gaussian noise.salt_and_pepper noise.shot nonsilent_region normalize one_hot ones ones_like
optical_flow pad paste peek_image_shape per_frame permute_batch power_spectrum preemphasis_filter python_function
random.beta random.choice random.coin_flip random.normal random.uniform random_bbox_crop random_crop_generator
random_resized_crop readers.caffe readers.caffe2 readers.coco readers.file readers.mxnet readers.nemo_asr
readers.numpy readers.sequence readers.tfrecord readers.video readers.video_resize readers.webdataset reductions.max
reductions.mean reductions.mean_square reductions.min reductions.rms reductions.std_dev reductions.sum
reductions.variance reinterpret reshape resize resize_crop_mirror roi_random_crop rotate saturation
segmentation.random_mask_pixel segmentation.random_object_bbox segmentation.select_masks sequence_rearrange shapes
slice spectrogram sphere squeeze ssd_random_crop stack tensor_resize to_decibels transforms.combine transforms.crop
transforms.rotation transforms.scale transforms.shear transforms.translation transpose warp_affine water zeros
zeros_like
"""

SECOND_NAMES = {
    "audio_decoder": "decoders.audio",
    "caffe2_reader": "readers.caffe2",
    "caffe_reader": "readers.caffe",
    "coco_reader": "readers.coco",
    "coin_flip": "random.coin_flip",
    "experimental.audio_resample": "audio_resample",
    "experimental.debayer": "debayer",
    "experimental.decoders.image": "decoders.image",
    "experimental.decoders.image_crop": "decoders.image_crop",
    "experimental.decoders.image_random_crop": "decoders.image_random_crop",
    "experimental.decoders.image_slice": "decoders.image_slice",
    "experimental.decoders.video": "decoders.video",
    "experimental.equalize": "equalize",
    "experimental.inflate": "decoders.inflate",
    "experimental.peek_image_shape": "peek_image_shape",
    "experimental.readers.video": "readers.video",
    "experimental.resize": "resize",
    "experimental.tensor_resize": "tensor_resize",
    "file_reader": "readers.file",
    "image_decoder": "decoders.image",
    "image_decoder_crop": "decoders.image_crop",
    "image_decoder_random_crop": "decoders.image_random_crop",
    "image_decoder_slice": "decoders.image_slice",
    "mxnet_reader": "readers.mxnet",
    "nemo_asr_reader": "readers.nemo_asr",
    "normal_distribution": "random.normal",
    "numpy_reader": "readers.numpy",
    "sequence_reader": "readers.sequence",
    "tfrecord_reader": "readers.tfrecord",
    "transform_translation": "transforms.translation",
    "uniform": "random.uniform",
    "video_reader": "readers.video",
    "video_reader_resize": "readers.video_resize",
}
"""DALI keeps these beside an operator's current name."""

DALI_NAMES = (*_CURRENT_NAMES.split(), *SECOND_NAMES)
"""Everything under `fn` in DALI 2.4."""


def find(fn: ModuleType, name: str) -> Any:
    """The operator or namespace with this dotted name, or `None`."""
    found: Any = fn
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def missing_names(fn: ModuleType) -> list[str]:
    return [name for name in _CURRENT_NAMES.split() if not callable(find(fn, name))]


def explain_absences(fn: ModuleType) -> None:
    """Give `fn` every namespace that DALI's has, and have each say why a name is not in it."""
    spaces = {name.rsplit(".", depth)[0] for name in DALI_NAMES for depth in range(1, name.count(".") + 1)}
    for space in sorted(spaces):
        if find(fn, space) is None:
            parent, _, last = space.rpartition(".")
            setattr(find(fn, parent) if parent else fn, last, ModuleType(f"{fn.__name__}.{space}"))
    for prefix, module in [("", fn), *((f"{space}.", find(fn, space)) for space in spaces)]:
        vars(module)["__getattr__"] = functools.partial(_refuse, module, prefix, fn)


def _refuse(module: ModuleType, prefix: str, fn: ModuleType, last: str) -> NoReturn:
    name = prefix + last
    if name not in DALI_NAMES:
        known = [own for own, value in vars(module).items() if callable(value)]
        raise AttributeError(f"There is no fn.{name}.{did_you_mean(last, known)}")
    if name in SECOND_NAMES and find(fn, SECOND_NAMES[name]):
        raise AttributeError(f"fn.{name} is a second name in DALI. Use fn.{SECOND_NAMES[name]}.")
    raise AttributeError(
        f"raypipe does not have DALI's fn.{name}. docs/reference.md lists what it has and what it lacks; "
        "fn.python_function or fn.readers.dataset can run your own code in its place."
    )
