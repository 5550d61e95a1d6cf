"""How much of this machine a process may use."""

import os


def available_cores() -> int:
    """The cores that this process may run on, divided among the ranks that torchrun put on the machine."""
    return max(1, len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
