"""Train a small network with Ray Train, so that a worker can die at any time and no sample is lost or repeated.

python examples/ray_train.py [FOLDER]

FOLDER holds a folder of images for each class. Without it, sample images are drawn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import ray.train
import torch
from PIL import Image, ImageDraw
from ray.train.torch import TorchConfig, TorchTrainer, get_device, prepare_model
from torch import nn

from raypipe import fn, pipeline_def
from raypipe.plugin.pytorch import TorchLoader
from raypipe.plugin.ray_train import connect, get_shard


@pipeline_def(batch_size=16, seed=0)
def images(root, training):
    files, labels = fn.readers.file(file_root=root, random_shuffle=training)
    pixels = fn.decoders.image(files)
    pixels = fn.random_resized_crop(pixels, size=32, random_area=[0.6, 1]) if training else fn.resize(pixels, size=32)
    return fn.crop_mirror_normalize(pixels, mean=128, std=64), fn.cast(labels[0], dtype=np.int64)


def network(classes):
    layers = nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, classes))


def train(config):
    torch.manual_seed(0)
    training, validation = (TorchLoader(get_shard(config[name]), get_device()) for name in ("train", "validate"))
    model = prepare_model(network(config["classes"]))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    parts = {"model": getattr(model, "module", model), "optimizer": optimizer, "loader": training}
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            for name, state in torch.load(Path(folder, "state.pt")).items():
                parts[name].load_state_dict(state)

    def report(**metrics):
        """The loader's state goes inside the checkpoint, because Ray may restore one that is not the latest."""
        with tempfile.TemporaryDirectory() as folder:
            torch.save({name: part.state_dict() for name, part in parts.items()}, Path(folder, "state.pt"))
            is_first = ray.train.get_context().get_world_rank() == 0
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder) if is_first else None)

    for epoch in range(training.iterator.epoch, config["epochs"]):
        training.set_epoch(epoch)
        for step, (pixels, labels) in enumerate(training, 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pixels), labels).backward()
            optimizer.step()
            config["after_step"](training)
            if step % config["checkpoint_steps"] == 0:
                report(epoch=epoch)
        report(epoch=epoch, accuracy=accuracy(parts["model"], validation))


@torch.no_grad()
def accuracy(model, loader):
    totals = torch.zeros(2, device=get_device())
    for pixels, labels in loader:
        right = (model(pixels).argmax(1) == labels)[: len(labels) - loader.padding]
        totals += torch.stack([right.sum(), right.new_ones(len(right)).sum()])
    torch.distributed.all_reduce(totals)
    return float(totals[0] / totals[1])


def fit(root, validation_root, storage, workers=2, epochs=4, checkpoint_steps=50, after_step=lambda loader: None):
    config = {
        "train": images(root, training=True),
        "validate": images(validation_root, training=False),
        "classes": sum(path.is_dir() for path in Path(root).iterdir()),
        "epochs": epochs,
        "checkpoint_steps": checkpoint_steps,
        "after_step": after_step,
    }
    return TorchTrainer(
        train,
        train_loop_config=config,
        torch_config=TorchConfig(backend="gloo"),
        scaling_config=ray.train.ScalingConfig(num_workers=workers, resources_per_worker={"CPU": 0.5}),
        run_config=ray.train.RunConfig("example", str(storage), failure_config=ray.train.FailureConfig(max_failures=3)),
    ).fit()


def draw_stripes(root, count, seed):
    """Three classes: lines that run across, down or diagonally."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        name, direction = [("across", (1, 0)), ("down", (0, 1)), ("diagonal", (1, 1))][number % 3]
        image = Image.fromarray(rng.integers(0, 140, (64, 64, 3), np.uint8))
        for middle in rng.integers(12, 52, (3, 2)):
            ends = np.concatenate([middle - 20 * np.array(direction), middle + 20 * np.array(direction)])
            ImageDraw.Draw(image).line(ends.tolist(), tuple(rng.integers(150, 256, 3)), 3)
        Path(root, name).mkdir(parents=True, exist_ok=True)
        image.save(Path(root, name, f"{number}.jpg"))
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("validation_folder", nargs="?")
    options = parser.parse_args()
    connect()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or draw_stripes(Path(scratch, "train"), 600, seed=0)
        held_out = options.validation_folder or options.folder or draw_stripes(Path(scratch, "validate"), 150, seed=1)
        print(f"accuracy: {fit(root, held_out, scratch).metrics['accuracy']:.0%}")
