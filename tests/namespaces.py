"""Command prefixes that confine a cluster to new network and PID namespaces, with only the loopback interface."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

UNSHARE_COMMAND = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
RAY_CLUSTER_COMMAND = (*UNSHARE_COMMAND, sys.executable, str(Path(__file__).parent / "ray_cluster.py"))
REQUIRES_RAY = pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for Python 3.15")


def get_namespace_prefix():
    """Return the prefix that runs a command as PID 1 of the namespaces. Skip the test if they are not available."""
    probe = shutil.which("unshare") and subprocess.run(RAY_CLUSTER_COMMAND, capture_output=True, text=True)
    if not probe or probe.returncode:
        pytest.skip(
            f"A cluster needs a network namespace with loopback alone: {probe.stderr if probe else 'no unshare'}"
        )
    return UNSHARE_COMMAND


def get_ray_prefix():
    """Return the prefix that runs a command in the namespaces, next to a Ray head and a worker node."""
    get_namespace_prefix()
    return RAY_CLUSTER_COMMAND
