"""Centre crops for measuring accuracy."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from sra_ffcv.loading.base import BetonLoader, Data
from sra_ffcv.loading.device import IMAGENET_MEAN, IMAGENET_STD, Upload
from sra_ffcv.loading.pipeline import Pipeline
from sra_ffcv.loading.prefetch import Prefetch
from sra_ffcv.ops.decoders import CenterCropDecoder


class ValidationLoader(BetonLoader):
    """Yields (images, labels): normalised, channels-last and on `device`. `batch_indices` names the samples.

    The ranks see every image exactly once between them, in order. Nothing is padded, so one rank may have
    fewer batches than another, or none: run the model without its DDP wrapper, and sum over the ranks later.
    """

    def __init__(
        self,
        data: Data,
        device: torch.device | str = "cpu",
        batch_size: int = 256,
        resolution: int | None = None,
        *,
        resize: int | None = None,
        interpolation: str = "bilinear",
        indices: Any = None,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        threads: int | None = None,
        distributed: bool = True,
    ) -> None:
        super().__init__(data, indices, batch_size, resolution, mean, std, threads, distributed)
        if resize is None:
            resize = self.resolution if self.small else round(self.resolution * 256 / 224)
        self.device = torch.device(device)
        self.batch_indices = self.indices[:0]
        decoder = CenterCropDecoder(self.resolution, resize, interpolation=interpolation, threads=threads)
        self._pipeline = Pipeline(self.beton, decoder)

    def _batches(self) -> list[np.ndarray]:
        ranks = self._ranks
        own = np.array_split(self.indices, ranks.size)[ranks.own]
        return [own[start : start + self.batch_size] for start in range(0, len(own), self.batch_size)]

    def __len__(self) -> int:
        return len(self._batches())

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        batches = self._batches()
        transfer = self._transfer(self.device, torch.float32)
        crop = self._pipeline.for_epoch(0)

        def load(indices: np.ndarray) -> Upload:
            images = transfer.empty(len(indices))
            crop(indices, images.numpy())
            return transfer.send(images, self.beton.labels[indices])

        jobs = (functools.partial(load, batch) for batch in batches)
        with self._begin() as iteration:
            prefetch = iteration.enter_context(contextlib.closing(Prefetch(jobs, 3, transfer.bind_thread)))
            for indices in batches:
                upload, _ = prefetch.take()
                self.batch_indices = indices.copy()
                yield transfer.receive(upload)
