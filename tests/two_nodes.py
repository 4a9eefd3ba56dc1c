"""A real Ray cluster of two nodes on this machine."""

import contextlib
import os
import socket
import tempfile


@contextlib.contextmanager
def two_nodes():
    """Gives the cluster. The driver is on its head."""
    # Ray probes outside addresses whatever it is told.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/loopback-only"
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        os.environ.update(HOME=folder, RAY_TMPDIR=folder, RAY_USAGE_STATS_ENABLED="0")
        os.environ.update(RAY_health_check_period_ms="500", RAY_health_check_failure_threshold="6")
        import ray
        from ray.cluster_utils import Cluster

        small = {"object_store_memory": 200 * 2**20, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False, **small})
        try:
            cluster.add_node(num_cpus=1, **small)
            cluster.wait_for_nodes()
            ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
