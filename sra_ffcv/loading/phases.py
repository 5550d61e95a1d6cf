"""The policy of each phase. Baselines, ablations and magnitude schedules differ only in this data."""

from collections.abc import Callable
from typing import Literal

from sra_ffcv.errors import InputError
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.policy import Policy

Phase = Literal["uniform", "score"] | Policy | Callable[[float], Policy | None] | None


def scores_of(policy: Policy | None) -> MISBuffer | None:
    """The buffer that a policy reads. An update is scored exactly when there is one."""
    return policy.magnitude if policy and isinstance(policy.magnitude, MISBuffer) else None


def schedule(name: str, phase: Phase, depth: int, buffer: MISBuffer) -> Callable[[float], Policy | None]:
    """A phase's policy as a function of the epochs done. `buffer` serves the phase "score"."""
    samples, copies = len(buffer), buffer.copies
    if isinstance(phase, str) and phase in ("uniform", "score"):
        phase = Policy(depth, buffer if phase == "score" else phase)

    def policy_at(epochs: float) -> Policy | None:
        policy = phase(epochs) if callable(phase) else phase
        if not isinstance(policy, Policy | None):
            raise InputError(
                f"{name} must be 'uniform', 'score', None, a Policy or a function giving one, not {policy!r}"
            )
        if (scores := scores_of(policy)) is not None and (len(scores) < samples or scores.copies != copies):
            raise InputError(f"{name} reads a {scores!r}, but needs a MISBuffer({samples}, copies={copies})")
        return policy

    policy_at(0.0)
    return policy_at
