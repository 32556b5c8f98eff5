import json
import os
import runpy
import signal
from pathlib import Path

import pytest
from helpers import counting

EXAMPLE = Path(__file__).parents[1] / "examples" / "ray_train.py"


def surviving_history(folder):
    """Each attempt's steps count up to the state from which the next attempt began."""
    attempts = {}
    for line in (folder / "log").read_text().splitlines():
        entry = json.loads(line)
        attempts.setdefault(entry["attempt"], []).append(entry)
    history = []
    for entries in attempts.values():
        began = min(entry["at"] for entry in entries)
        history = [entry for entry in history if entry["at"] < began] + entries
    return len(attempts), history


def test_the_example_learns_and_survives_a_killed_worker(cluster, tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    root, held_out = (example["draw_stripes"](tmp_path / name, count, count) for name, count in (("a", 400), ("b", 90)))

    def after_step(loader):
        import torch

        state, rank = loader.state_dict(), torch.distributed.get_rank()
        first_process = [os.getpid()]
        torch.distributed.broadcast_object_list(first_process)
        entry = {"attempt": first_process[0], "at": [state["epoch"], state["splits"][-1][-1]], "ids": loader.indices}
        with (tmp_path / "log").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        if entry["at"] == [1, 8] and rank == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    result = example["fit"](root, held_out, tmp_path, epochs=3, checkpoint_steps=6, after_step=after_step)
    assert result.metrics["accuracy"] > 0.9
    attempts, history = surviving_history(tmp_path)
    assert attempts == 2
    for epoch in range(3):
        assert sorted(i for entry in history if entry["at"][0] == epoch for i in entry["ids"]) == list(range(400))


def fit(function, workers, cpus, folder, **arguments):
    import ray.train
    from ray.train.torch import TorchTrainer

    def record():
        result = function()
        (folder / f"{workers}-{ray.train.get_context().get_world_rank()}.json").write_text(json.dumps(result))

    scaling = ray.train.ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cpus})
    TorchTrainer(
        record, scaling_config=scaling, run_config=ray.train.RunConfig(storage_path=str(folder)), **arguments
    ).fit()
    return [json.loads((folder / f"{workers}-{rank}.json").read_text()) for rank in range(workers)]


def test_two_workers_checkpoint_resumes_on_three(cluster, tmp_path):
    import ray.train

    from raypipe.plugin.ray_train import PipelineDataConfig, get_shard

    pipe = counting(101, 4, {"random_shuffle": True}, executor="auto")

    def begin():
        training, validation = (ray.train.get_dataset_shard(name) for name in ("train", "validate"))
        seen = [batch.flatten().tolist() for _, batch in zip(range(5), training.iter_torch_batches(), strict=False)]
        with pytest.raises(ValueError, match="batches of 4"):
            training.iter_torch_batches(batch_size=8)
        return seen, training.state_dict(), training.explain(), sum(map(len, validation.iter_torch_batches()))

    datasets = {"train": pipe, "validate": counting(7, 3, executor="auto")}
    before = fit(begin, 2, 0.5, tmp_path, datasets=datasets, dataset_config=PipelineDataConfig(["train"]))
    assert all("actor(s)" in plan and validated == 7 for _, _, plan, validated in before)

    def finish():
        shard = get_shard(pipe)
        shard.load_state_dict(before[0][1])
        return [batch.indices.tolist() for (batch,) in shard], pipe.explain()

    after = fit(finish, 3, 0.625, tmp_path)
    assert all("in the trainer's process, as no CPU is free" in plan for _, plan in after)
    assert sorted(sample for steps, *_ in before + after for batch in steps for sample in batch) == list(range(101))
