"""Run a command against a Ray head and a worker node. Start this script in new network and PID namespaces.

Ray determines its address by connecting a socket to a public one, so the namespace has only the loopback interface.
The kernel kills the nodes when this process, PID 1, exits.
"""

import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ADDRESS = "127.0.0.1:6379"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def enable_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.getpid() != 1:
        sys.exit(f"Expected PID 1 and only the loopback interface, but got PID {os.getpid()} and {interfaces}.")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def run_with_cluster(command):
    os.environ.update(RAY_ADDRESS=ADDRESS, RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_TOKEN=secrets.token_hex())
    start_command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--node-ip-address=127.0.0.1"]
    start_command += ["--object-store-memory=80000000"]
    # The nodes have another cwd, as on a real cluster. The head has no CPUs, so every job runs on the worker.
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as directory:
        head_options = ["--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={directory}"]
        for node_options in (head_options, [f"--address={ADDRESS}", "--num-cpus=2"]):
            if subprocess.run([*start_command, *node_options], cwd=directory).returncode:
                logs = Path(directory).glob("session_latest/logs/raylet*")
                sys.exit("\n".join(["A node did not start.", *(log.read_text()[-3000:] for log in logs)]))
        return subprocess.run(command).returncode


if __name__ == "__main__":
    enable_loopback()
    sys.exit(run_with_cluster(sys.argv[1:]) if sys.argv[1:] else 0)
