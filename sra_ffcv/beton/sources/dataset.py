"""What every layout's reader is given, and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sra_ffcv.beton.storage import Source


@dataclass(frozen=True)
class Options:
    layout: str | None = None
    label_column: str | None = None
    with_extra: bool = False


@dataclass
class Split:
    """Each sample's name and class name. `fetch` yields the images at the given positions, in that order."""

    names: list[str]
    labels: list[str]
    fetch: Callable[[Sequence[int]], Iterable[Source]]

    @classmethod
    def of(cls, names: list[str], labels: list[str], images: Sequence[Source]) -> Split:
        return cls(names, labels, lambda positions: map(images.__getitem__, positions))


@dataclass
class Dataset:
    """The keys of `splits` are train, val and test. `classes` is set where the source fixes their order.

    `unrotated` marks ImageNet and Food-101 where the class names do not give them away.
    """

    layout: str
    splits: dict[str, Split]
    classes: list[str] | None = None
    unrotated: bool = False
