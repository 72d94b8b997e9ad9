"""Runs a command with RAY_ADDRESS set to a cluster of two one-CPU nodes on this machine."""

import os
import subprocess
import sys

import ray
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, include_dashboard=False)
subprocess.run(sys.argv[1:], env=os.environ | {"RAY_ADDRESS": cluster.address}, check=True)
ray.init(cluster.address)
nodes = {actor["Address"]["NodeID"] for actor in ray._private.state.actors().values()}
print(f"Workers ran on {len(nodes)} nodes", flush=True)
os._exit(0)
