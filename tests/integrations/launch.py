import os
import socket
import subprocess
import sys


def torchrun(ranks, *words):
    """Runs real processes that meet over the loopback interface, and returns what they printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output([*launcher, *map(str, words)], timeout=400, env=environment, text=True)
