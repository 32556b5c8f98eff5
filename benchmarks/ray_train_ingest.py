"""Images a second into two Ray Train workers whose training step is empty, beside Ray Data."""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import recipes
from measure import RAY_WARM_UP_SECONDS, compare, start_ray

WORKERS = 2


def main(name: str, root: str, seconds: float, folder: Path) -> None:
    import ray.train
    from ray.train.torch import TorchTrainer

    import raypipe
    from raypipe.plugin.pytorch import TorchLoader
    from raypipe.plugin.ray_train import PipelineDataConfig, get_shard

    pipe = recipes.pipeline(raypipe, root, 64, False, num_threads=None)

    def epoch(own):
        if name == "get-shard":
            return (images for images, _ in TorchLoader(own))
        shard = ray.train.get_dataset_shard("train")
        if name == "datasets":
            return (images for images, _ in shard.iter_torch_batches())
        batches = shard.iter_torch_batches(batch_size=64, prefetch_batches=4)
        return (recipes.normalised(batch["image"], False) for batch in batches)

    def train() -> None:
        import torch

        began = time.perf_counter()
        own = get_shard(pipe) if name == "get-shard" else None
        sizes = (len(images) for _ in itertools.count() for images in epoch(own))
        next(sizes)
        first = time.perf_counter() - began
        for span in RAY_WARM_UP_SECONDS, seconds:
            began, done = time.perf_counter(), torch.zeros(2)
            count = 0
            while not done[1]:
                done = torch.tensor([next(sizes), time.perf_counter() - began > span], dtype=torch.float)
                torch.distributed.all_reduce(done)  # workers keep in step, as in training
                count += int(done[0])
        if ray.train.get_context().get_world_rank() == 0:
            (folder / "result").write_text(json.dumps({"rate": count / (time.perf_counter() - began), "first": first}))

    data = {}
    if name == "datasets":
        data = {"datasets": {"train": pipe}, "dataset_config": PipelineDataConfig()}
    elif name == "ray-data":
        data = {"datasets": {"train": recipes.ray_dataset(root)}}
    # Workers reserve no CPU, so that both libraries have every core.
    scaling = ray.train.ScalingConfig(num_workers=WORKERS, resources_per_worker={"CPU": 0, "memory": 1 << 20})
    TorchTrainer(train, scaling_config=scaling, run_config=ray.train.RunConfig(storage_path=str(folder)), **data).fit()
    print("\nRESULT", (folder / "result").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a folder of JPEGs for each class")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.contender:
        compare("Ray Train ingest", ["get-shard", "datasets", "ray-data"], options.rounds)
    else:
        import ray.cloudpickle

        ray.cloudpickle.register_pickle_by_value(recipes)
        start_ray()
        with tempfile.TemporaryDirectory() as scratch:
            main(options.contender, str(Path(options.root).absolute()), options.seconds, Path(scratch))
