"""Notices a loop in which scores would not come from the weights that the last update left."""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from sra_ffcv.errors import InputError


class WeightWatch:
    """Follows a model's weights through one epoch, from each batch handed out to the next request.

    An update that leaves the weights unchanged proves nothing, since a loop may only be looking at batches.
    It is a fault when they do change later. A wrapper that fetches ahead gives itself away at its very start,
    so after the first timely change a loop is free to skip a step.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._weights = [
            weight
            for weight in model.parameters()
            if weight.requires_grad and not torch.nn.parameter.is_lazy(weight)
        ]
        self._identities = set(map(id, self._weights))
        self._steps = self._lent_at = 0
        self._backward_ran = self._trusted = self._missed = self._unused = self._scored = False
        # Fused optimisers and those that write to `.data` leave a tensor's version as it was.
        self._step_hook = register_optimizer_step_post_hook(self._note_step)
        self._backward_hooks = [
            weight.register_post_accumulate_grad_hook(self._note_backward) for weight in self._weights
        ]

    def _note_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        held = (id(weight) for group in optimizer.param_groups for weight in group["params"])
        if not self._identities.isdisjoint(held):
            self._steps += 1

    def _note_backward(self, _: torch.Tensor) -> None:
        self._backward_ran = True

    def _changes(self) -> int:
        return self._steps + sum(weight._version for weight in self._weights)

    def lend(self, scored: bool) -> None:
        """A batch goes out. A loop that never scores may do as it likes."""
        self._lent_at, self._backward_ran = self._changes(), False
        self._scored |= scored

    def check(self, ended_update: bool) -> None:
        """The loop asks for the batch after that one."""
        changed = self._changes() != self._lent_at
        # Gradients give away a loop that writes to `.data` by hand, whose steps cannot be seen.
        if self._scored and ((self._missed and changed) or (self._unused and self._backward_ran)):
            raise InputError(
                "a batch was fetched before the update ahead of it, so its scores were stale. Do not wrap "
                "DualLoader in a prefetcher. To accumulate gradients set update_size, and to resume call "
                "load_state_dict"
            )
        if not changed:
            if ended_update and not self._trusted:
                self._missed |= not self._step_was_skipped()
                self._unused |= not self._backward_ran
        elif self._scored and not ended_update:
            raise InputError(
                "the weights changed in the middle of an update, which makes scores stale. "
                "Step only when loader.batch.ends_update is true"
            )
        elif ended_update and not self._missed:
            self._trusted = True
            self._remove_backward_hooks()

    def _step_was_skipped(self) -> bool:
        """Whether gradients were made and then found unusable or thrown away, as GradScaler does."""
        if not self._backward_ran:
            return False
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        return not gradients or not 0 < torch.nn.utils.get_total_norm(gradients, torch.inf) < torch.inf

    def _remove_backward_hooks(self) -> None:
        while self._backward_hooks:
            self._backward_hooks.pop().remove()

    def close(self) -> None:
        self._step_hook.remove()
        self._remove_backward_hooks()
