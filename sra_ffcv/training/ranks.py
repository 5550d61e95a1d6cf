"""The processes of one run: one alone, or as many as torchrun started."""

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from sra_ffcv.errors import InputError, one_line
from sra_ffcv.machine import available_cores
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.stopping import Stopped

# A rank that dies is noticed at once by its closed connections. This ends the wait for one that falls silent.
TIMEOUT = datetime.timedelta(minutes=10)


@dataclasses.dataclass(frozen=True)
class Ranks:
    """What ranks tell each other here travels between CPUs, so it never makes the host wait for a GPU."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        total = tensor.to("cpu", copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total

    def max(self, *values: int) -> list[int]:
        largest = torch.tensor(values, dtype=torch.int64)
        if self.size > 1:
            dist.all_reduce(largest, dist.ReduceOp.MAX)
        return largest.tolist()

    def on_first[T](self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0. Every rank gets its result, or its error if users can cure that."""
        outcome: list[Any] = [None, None]
        if self.first:
            try:
                outcome[0] = work()
            except (InputError, OSError) as error:
                outcome[1] = error
        if self.size > 1:
            dist.broadcast_object_list(outcome, device=torch.device("cpu"))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give all ranks rank 0's BatchNorm statistics, so that they validate the model that is saved."""
        if self.size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)

    def say(self, text: str) -> None:
        if self.first:
            print(text, flush=True)


@contextlib.contextmanager
def join(recipe: Recipe) -> Iterator[Ranks]:
    """Meet the other ranks, and take this one's device and cores.

    Do it before anything that can fail: only ranks that have met notice a loss at once.
    """
    on_gpu = recipe.device != "cpu" and torch.cuda.is_available()
    torch.set_num_threads(recipe.threads or available_cores())
    starts_group = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized()
    if starts_group:
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=TIMEOUT)
    device = _own_gpu() if on_gpu or recipe.device == "cuda" else torch.device("cpu")
    place = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else ()
    together = False
    try:
        yield Ranks(device, *place)
        together = True
    except Stopped:
        together = True
        raise
    except RuntimeError as error:
        # gloo's errors have no type of their own.
        if place and (isinstance(error, dist.DistError) or "gloo" in str(error)):
            raise ConnectionError(
                f"rank {place[0]} lost contact with another rank. The same command continues from the last "
                f"checkpoint. ({one_line(error)})"
            ) from error
        raise
    finally:
        # Not after an error: NCCL's shutdown would wait for ranks that may never come.
        if starts_group and together:
            dist.destroy_process_group()


def _own_gpu() -> torch.device:
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"this process needs GPU {index}, but torch sees {count} GPUs")
    torch.cuda.set_device(index)
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda", index)
