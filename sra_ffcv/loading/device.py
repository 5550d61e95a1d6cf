"""Takes uint8 batches to the model's device, and normalises them there.

Who owns a buffer while a CUDA copy is in flight: every batch has fresh tensors, and nobody writes to one
once its copy is queued. torch's pinned allocator withholds a freed host block until the copies that read it
have finished, and `record_stream` has its device allocator do the same for the consumer's stream.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from sra_ffcv.errors import InputError
from sra_ffcv.loading.recycler import Recycler

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Upload(NamedTuple):
    """A batch on its way to the device. Only `Transfer.receive` may read it."""

    images: torch.Tensor
    labels: torch.Tensor
    arrived: torch.cuda.Event | None


def normalisation(mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """Each channel's factor and offset, for pixels from 0 to 255."""
    try:
        means, deviations = (np.broadcast_to(np.asarray(values, float), 3) for values in (mean, std))
    except TypeError, ValueError:
        raise InputError(f"mean and std must each be three numbers, not {mean!r} and {std!r}") from None
    if not ((means >= 0) & (means <= 1) & (deviations > 0) & (deviations <= 1)).all():
        raise InputError(f"mean and std are fractions of 255, and std is above 0: {mean} and {std} are not")
    return np.stack([1 / (255 * deviations), -means / deviations])


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream | None:
    """One for good: torch caches freed memory by stream, so a new one each epoch would strand its batches."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class Transfer:
    def __init__(
        self, device: torch.device, dtype: torch.dtype, side: int, normalisation: np.ndarray, host: Recycler
    ) -> None:
        # Tiled to whole rows, because torch vectorises badly over an innermost side of 3.
        rows = torch.from_numpy(np.tile(normalisation, side))
        self._factor, self._offset = rows.to(device, torch.promote_types(dtype, torch.float32))
        self._device, self._dtype, self._side = self._factor.device, dtype, side  # "cuda" now has its number.
        self._stream, self._host = _side_stream(self._device), host

    def bind_thread(self) -> None:
        """A new thread starts on GPU 0, where every rank would then open a context."""
        if self._stream is not None:
            torch.cuda.set_device(self._device)

    def empty(self, rows: int) -> torch.Tensor:
        shape = rows, self._side, self._side, 3
        if self._stream is None:
            return self._host.empty(shape, torch.uint8)
        return torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True)

    def send(
        self, images: torch.Tensor, labels: np.ndarray, fill: Callable[[], None] = lambda: None
    ) -> Upload:
        """Start the copy. `fill` writes the images at the last moment, when all else is ready.

        They travel whole: waking the threads for each part costs more than overlapping the parts saves.
        """
        if self._stream is None:
            fill()
            return Upload(images.to(self._device), torch.from_numpy(labels).to(self._device), None)
        with torch.cuda.stream(self._stream):
            # Allocated on this stream: a block from the consumer's may still be in use by its queued kernels.
            target = torch.empty_like(images, device=self._device)
            sent_labels = torch.from_numpy(labels).pin_memory().to(self._device, non_blocking=True)
            fill()
            target.copy_(images, non_blocking=True)
            return Upload(target, sent_labels, self._stream.record_event())

    def receive(self, upload: Upload) -> tuple[torch.Tensor, torch.Tensor]:
        """Normalised channels-last images and their labels, for the current stream."""
        images, labels, arrived = upload
        if arrived is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(arrived)
            images.record_stream(stream)
            labels.record_stream(stream)
        rows, dtype = images.flatten(2), self._factor.dtype
        rows = self._host.empty(rows.shape, dtype).copy_(rows) if rows.is_cpu else rows.to(dtype)
        torch.addcmul(self._offset, rows, self._factor, out=rows)
        return rows.to(self._dtype).view(images.shape).permute(0, 3, 1, 2), labels


def fetch(values: torch.Tensor) -> Callable[[], np.ndarray]:
    """Start a copy to the host. The returned function waits for it, and not for work queued after it."""
    if not values.is_cuda:
        return values.cpu().numpy
    host = values.to("cpu", non_blocking=True)
    # The default event spins, which would take a core from prefetching for the whole scoring pass.
    arrived = torch.cuda.current_stream(values.device).record_event(torch.cuda.Event(blocking=True))

    def wait() -> np.ndarray:
        arrived.synchronize()
        return host.numpy().copy()  # Callers keep scores, which should not hold pinned memory.

    return wait
