import json
import subprocess
import sys
import textwrap

import pytest
import torch
from helpers import counting, numbers, recipe

from raypipe import fn, pipeline_def
from raypipe.plugin.pytorch import (
    DALIClassificationIterator,
    DALIGenericIterator,
    LastBatchPolicy,
    TorchLoader,
    to_torch,
)


def first(function):
    return next(iter(TorchLoader(pipeline_def(function)(batch_size=2, executor="local"))))


def test_steps_have_the_shape_that_the_function_returned():
    assert first(lambda: numbers(3)).tolist() == [[0], [1]]
    assert [part.shape for part in first(lambda: (numbers(3), 1.5))] == [(2, 1), (2,)]
    ragged = first(
        lambda: {"name": "a", "ones": fn.python_function(numbers(3), function=lambda n: torch.ones(n[0] + 1))}
    )
    assert (ragged["name"], [ones.tolist() for ones in ragged["ones"]]) == (["a", "a"], [[1], [1, 1]])


def test_tensors_share_the_batchs_own_memory(executor):
    (batch,) = counting(4, 4, executor=executor).run()
    to_torch(batch)[0] = 9
    assert batch.at(0) == 9


@pytest.mark.gpu
def test_gpu_batches_become_cuda_tensors(photos):
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu = torch.cat([images for images, _ in TorchLoader(recipe(photos, "mixed", executor="local"))]).cpu()
    assert torch.equal(on_gpu, torch.cat([images for images, _ in TorchLoader(recipe(photos, executor="local"))]))


def test_under_torchrun(tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        import json, pathlib, sys, torch
        from helpers import counting
        from raypipe.plugin.pytorch import TorchLoader
        loader = TorchLoader(counting(11, 2, {"random_shuffle": True}))
        assert len(loader) == 6
        torch.distributed.init_process_group("gloo")
        loader.sampler.set_epoch(3)
        seen = [batch.flatten().tolist() for batch in loader]
        pathlib.Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(seen))
        torch.distributed.destroy_process_group()
        """)
    )
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, "-m", "torch.distributed.run", *launch, tmp_path / "job.py", tmp_path], check=True)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert [len(steps) for steps in ranks] == [3, 3]
    assert sorted(sample for steps in ranks for batch in steps for sample in batch) == list(range(11))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [5, 7])
def test_lightning_trains_and_resumes(stop, tmp_path):
    lightning = pytest.importorskip("lightning")

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch, index):
            self.seen.append(batch.flatten().tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(folder, resume=None):
        model, loader = Recorder(), TorchLoader(counting(10, 2, {"random_shuffle": True}, seed=1))
        saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[saving], **quiet).fit(
            model, loader, ckpt_path=resume
        )
        return model.seen

    whole = fit(tmp_path)
    assert [sorted(sum(whole[start : start + 5], [])) for start in (0, 5, 10)] == [list(range(10))] * 3  # noqa: RUF017
    assert fit(tmp_path / "again", tmp_path / f"step={stop}.ckpt") == whole[stop:]


def test_dalis_iterators():
    def labels(iterator):
        return [step[0]["label"].flatten().tolist() for step in iterator]

    def pipe(**settings):
        return pipeline_def(lambda: (0, numbers(5, name="Reader")))(batch_size=2, executor="local", **settings)

    manual = DALIClassificationIterator(pipe(), reader_name="Reader")
    assert (len(manual), manual.size, labels(manual), labels(manual)) == (3, 5, [[0, 1], [2, 3], [4, 0]], [])
    manual.reset()
    next(manual)
    resumed = DALIClassificationIterator([pipe(checkpoint=manual.checkpoints()[0])])
    assert labels(resumed) == labels(manual) == [[2, 3], [4, 0]]
    automatic = DALIClassificationIterator(pipe(), auto_reset=True, last_batch_policy=LastBatchPolicy.PARTIAL)
    assert labels(automatic) == labels(automatic) == [[0, 1], [2, 3], [4]]
    endless = pipeline_def(lambda: fn.external_source(lambda step: [step]))(batch_size=1, executor="local")
    sized = DALIGenericIterator(endless, ["label"], size=2, auto_reset=True)
    assert labels(sized) + labels(sized) == [[0], [1], [2], [3]]
