"""Workers on one machine. Their ports are open to anyone, so they run in a network namespace with only loopback."""

import json
import os
import socket
import subprocess
from collections.abc import Sequence

_FIRST_PORT = 20_000
# The process namespace ends every worker when the command ends or is killed.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def isolated(command: Sequence[str]) -> list[str]:
    return [*_UNSHARE, "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh", *command]


def why_not_isolated() -> str | None:
    """None if this machine can make the namespace."""
    try:
        trial = subprocess.run(isolated(["true"]), capture_output=True, text=True, timeout=30)
    except OSError as error:
        return f"cannot make a network namespace: {error}"
    return f"cannot make a network namespace: {trial.stderr.strip()}" if trial.returncode else None


def become_worker(index: int, count: int) -> None:
    """Sets TF_CONFIG."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Workers must run in a network namespace with only loopback. See `isolated`.")
    workers = [f"127.0.0.1:{_FIRST_PORT + number}" for number in range(count)]
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}})
