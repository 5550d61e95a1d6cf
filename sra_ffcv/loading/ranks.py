"""This process's place among those that share a data set."""

from typing import Any, NamedTuple

import torch.distributed as dist


class Ranks(NamedTuple):
    own: int
    size: int

    @classmethod
    def now(cls, distributed: bool) -> Ranks:
        """Ask at each use: frameworks such as Lightning start the process group after loaders are built."""
        if distributed and dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls(0, 1)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values
