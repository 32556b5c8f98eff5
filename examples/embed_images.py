"""Embed a folder of images with a pretrained ResNet-18, and store the vectors as Parquet.

python examples/embed_images.py PHOTOS OUTPUT [--replicas 1]

It needs `pip install timm`. Each replica of the model is a Ray actor with a GPU to itself, or runs on the CPU if
the cluster has none. If the job is stopped, the same command carries on.
"""

import argparse
from pathlib import Path

from raypipe import AttrScope, fn, pipeline_def, types
from raypipe.errors import RaypipeError

MODEL = "resnet18.a1_in1k"  # timm fetches it from the Hugging Face hub
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


class Embed:
    """It travels to the actors without weights, and each loads its own."""

    def setup(self):
        import timm
        import torch

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval().to(self.device)

    def __call__(self, images):
        import torch

        with torch.inference_mode():
            batch = torch.stack([torch.from_dlpack(image) for image in images]).to(self.device)
            return self.model(batch).cpu().numpy()


@pipeline_def(batch_size=64, executor="ray", gpu_fallback=True, on_error="skip")
def embeddings(root, replicas):
    names = sorted(str(path.relative_to(root)) for path in root.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    files, _ = fn.readers.file(file_root=root, files=names)
    with AttrScope(stage="model", num_gpus=1, replicas=replicas):
        images = fn.decoders.image(files, device="mixed")
        images = fn.resize(images, resize_shorter=235, interp_type=types.INTERP_CUBIC)  # as the model's card says
        images = fn.crop_mirror_normalize(images, crop=[224, 224], mean=MEAN, std=STD)
        vectors = fn.python_function(images, function=Embed(), batch_processing=True).cpu()
    return {"name": fn.readers.dataset(names), "embedding": vectors}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("output")
    parser.add_argument("--replicas", type=int, default=1, help="how many GPUs to use")
    parser.add_argument("--overwrite", action="store_true", help="start again")
    options = parser.parse_args()
    try:
        pipe = embeddings(options.photos, options.replicas)
        print(pipe.explain())
        written = pipe.write_parquet(options.output, overwrite=options.overwrite)
    except RaypipeError as error:
        raise SystemExit(error) from None
    print(f"{written.rows:,} vectors in {len(written.files)} file(s); {len(written.bad_samples)} could not be read")
