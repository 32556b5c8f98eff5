"""Run a command against several Ray nodes on this machine, to try a job before it goes to a real cluster.

python cluster/local_nodes.py --nodes 2 --cpus 1 --gpus 1 -- python examples/imagenet.py
"""

import argparse
import os
import subprocess
import sys

from ray.cluster_utils import Cluster

from raypipe.executors.ray.cluster import private_start

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=2, help="besides the head, which gets no CPUs")
    parser.add_argument("--cpus", type=int, default=1, help="for each node")
    parser.add_argument("--gpus", type=int, default=0, help="for one more node, with no CPUs; Ray only counts them")
    parser.add_argument("--store-mb", type=int, default=1000, help="each node's object store")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    store = {"object_store_memory": options.store_mb << 20}
    with private_start():
        cluster = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "num_gpus": 0, "include_dashboard": False, **store}
        )
        try:
            for _ in range(options.nodes):
                cluster.add_node(num_cpus=options.cpus, num_gpus=0, **store)
            if options.gpus:
                cluster.add_node(num_cpus=0, num_gpus=options.gpus, **store)
            sys.exit(subprocess.call(options.command, env={**os.environ, "RAY_ADDRESS": cluster.address}))
        finally:
            cluster.shutdown()
