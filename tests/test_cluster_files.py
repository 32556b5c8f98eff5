import json
import os
import shlex
import subprocess
import sys
import tomllib
from importlib import resources
from pathlib import Path

import jsonschema
import kubernetes_validate
import pyarrow.parquet as pq
import yaml
from helpers import HOST_GPU

from raypipe.batch import gpu

ROOT = Path(__file__).parents[1]


def test_cpu_nodes_feed_a_gpu_node(photos, tmp_path):
    (tmp_path / "job.py").write_text(f"""
import ray
from raypipe import AttrScope, fn, pipeline_def
from raypipe.executors.ray import indexing
from raypipe.formats import tar

indexing._BYTES_A_TASK, tar._members = 1, None  # so the driver cannot index anything itself

def kind_of_node():
    here = ray.get_runtime_context().get_node_id()
    return " ".join(sorted({{"CPU", "GPU"}} & {{*next(n for n in ray.nodes() if n["NodeID"] == here)["Resources"]}}))

@pipeline_def(batch_size=4)
def job():
    files = fn.readers.webdataset({str(tmp_path / "shards")!r}, ext="jpg")
    outputs = {{"read on": fn.python_function(files, function=lambda _: kind_of_node())}}
    with AttrScope(num_gpus=1):
        images = fn.resize(fn.decoders.image(files, device="mixed"), size=[8, 8])
        where = fn.python_function(images, function=lambda _: kind_of_node())
        return outputs | {{"image": images, "decoded on": where}}

@pipeline_def(batch_size=4, executor="local")
def pack():
    return {{"jpg": fn.readers.file(file_root={str(photos)!r})[0]}}

pack().write_webdataset({str(tmp_path / "shards")!r}, target_file_bytes=20_000)
job().write_parquet({str(tmp_path / "out")!r})
""")
    path = os.pathsep.join([*([] if gpu.count() else [str(HOST_GPU)]), os.environ["PYTHONPATH"]])
    options = ["--nodes", "2", "--gpus", "1", "--store-mb", "100", "--", sys.executable, tmp_path / "job.py"]
    command = [sys.executable, ROOT / "cluster/local_nodes.py", *options]
    subprocess.run(command, check=True, timeout=280, env={**os.environ, "PYTHONPATH": path})
    table = pq.read_table(tmp_path / "out", columns=["read on", "decoded on"])
    assert table.to_pylist() == [{"read on": "CPU", "decoded on": "GPU"}] * 22


def test_the_launchers_file():
    config = yaml.safe_load((ROOT / "cluster/aws.yaml").read_text())
    jsonschema.validate(config, json.loads(resources.files("ray.autoscaler").joinpath("ray-schema.json").read_text()))
    assert set(config["available_node_types"]) == {"head", "cpu", "gpu"}
    assert "~/.ray/auth_token" in config["file_mounts"]
    assert all("RAY_AUTH_MODE=token" in config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))


def test_the_kuberay_job():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    job = yaml.safe_load((ROOT / "cluster/rayjob.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    for group in spec["headGroupSpec"], *spec["workerGroupSpecs"]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)
    derived = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})
    groups = {name: group["resources"] for name, group in derived["available_node_types"].items()}
    assert (groups["cpu"]["CPU"], groups["cpu"].get("GPU"), groups["gpu"]["GPU"]) == (16, None, 1)
    assert spec["authOptions"] == {"mode": "token"}
    assert (ROOT / shlex.split(job["spec"]["entrypoint"])[1]).is_file()


def test_the_dockerfile_names_what_the_project_has():
    text = (ROOT / "cluster/Dockerfile").read_text()
    copied = [name for line in text.splitlines() if line.startswith("COPY") for name in line.split()[1:-1]]
    assert copied
    assert all((ROOT / name).exists() for name in copied)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert text.split("'.[")[1].split("]")[0] in extras
