"""Where a loader stands in its run."""

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sra_ffcv.beton.reader import Beton
from sra_ffcv.errors import InputError, one_of, whole_number
from sra_ffcv.loading import plan
from sra_ffcv.loading.pages import fits_in_memory, page_numbers
from sra_ffcv.loading.ranks import Ranks

VERSION = 1
ORDERS = ("auto", "random", "pages")


@dataclasses.dataclass(eq=False)
class Place:
    """An epoch, how much of it has been seen, and all that fixes its order. It is the same on every rank."""

    beton: Beton
    samples: np.ndarray
    seed: int
    order: str
    epoch: int = 0
    updates_done: int = 0
    samples_done: int = 0
    legs: list[plan.Leg] = dataclasses.field(default_factory=list)
    entered: bool = False  # An iterator has begun this epoch, so the next one moves on.

    def __post_init__(self) -> None:
        one_of("order", self.order, ORDERS)

    def start_epoch(self, epoch: int) -> None:
        self.epoch, self.updates_done, self.samples_done, self.legs, self.entered = epoch, 0, 0, [], False

    def enter(self, ranks: Ranks, update_size: int, batch_size: int) -> list[plan.Update]:
        """Begin or continue an epoch, and plan the rest of it. All ranks must call this together."""
        if self.entered:
            self.start_epoch(self.epoch + 1)
        fits = self.order != "auto" or fits_in_memory(self.beton, self.samples)
        settings = {**self.state_dict(), "update_size": update_size, "batch_size": batch_size}
        everyone = ranks.gather((settings, fits))
        for name, value in everyone[0][0].items():
            if any(theirs[name] != value for theirs, _ in everyone):
                raise InputError(f"the ranks' loaders differ in {name}, so they would not share one epoch")
        if self.order == "auto":
            self.order = "random" if all(fits for _, fits in everyone) else "pages"
        legs = list(self.legs)
        if not legs or legs[-1][:2] != (ranks.size, update_size):
            legs.append(plan.Leg(ranks.size, update_size, self.samples_done))
        if self.order == "pages":
            order = plan.page_order(self.samples, page_numbers(self.beton), self.seed, self.epoch, legs)
        else:
            order = plan.random_order(self.samples, self.seed, self.epoch)
        updates = plan.updates(order, legs[-1], self.samples_done, ranks.own, batch_size)
        self.legs, self.entered = legs, True
        return updates

    def finish(self, update: plan.Update) -> None:
        self.updates_done, self.samples_done = update.number + 1, update.start + update.size
        if self.samples_done == len(self.samples):
            self.start_epoch(self.epoch + 1)

    def state_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "data": self.beton.fingerprint,
            "indices": zlib.crc32(self.samples.data),
            "seed": self.seed,
            "order": self.order,
            "epoch": self.epoch,
            "updates_done": self.updates_done,
            "samples_done": self.samples_done,
            "legs": [list(leg) for leg in self.legs],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        if not isinstance(state, Mapping) or state.get("version") != VERSION or own.keys() - state.keys():
            raise InputError(f"this is not a DualLoader's state in format {VERSION}")
        fixed = ["data", "indices", "seed"] + ["order"] * ("auto" not in (self.order, state["order"]))
        for name in fixed:
            if state[name] != own[name]:
                raise InputError(
                    f"the state was saved with {name} {state[name]}, but this loader has {own[name]}"
                )
        epoch, updates, samples = (
            whole_number(name, state[name], least=0) for name in ("epoch", "updates_done", "samples_done")
        )
        if state["order"] not in ORDERS or not self._is_between_updates(samples, state["legs"]):
            raise InputError("the loader's state is damaged: it names no place in an epoch")
        self.legs = [plan.Leg(*leg) for leg in state["legs"]]
        self.epoch, self.updates_done, self.samples_done, self.entered = epoch, updates, samples, False
        self.order = self.order if state["order"] == "auto" else state["order"]

    def _is_between_updates(self, done: int, legs: Any) -> bool:
        if legs == []:
            return done == 0
        try:
            edges = [plan.bounds(len(self.samples), plan.Leg(*leg))[1][:-1] for leg in legs]
        except TypeError, ValueError, ZeroDivisionError:
            return False
        return done in edges[-1] and all(ranks > 0 for ranks, *_ in legs)
