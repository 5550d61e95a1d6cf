"""Between uint8 images, which operators take, and a model's input."""

import numpy as np
import torch
from torch import Tensor, nn

from sra_ffcv.beton.reader import Beton
from sra_ffcv.loading.device import Transfer, normalisation
from sra_ffcv.loading.pipeline import Pipeline
from sra_ffcv.ops.decoders import CenterCropDecoder
from sra_ffcv.training.models import channel_statistics
from sra_ffcv.training.recipe import Recipe


class Pixels:
    def __init__(self, recipe: Recipe, model: nn.Module, beton: Beton) -> None:
        self._side, self._scale = recipe.resolution, normalisation(*channel_statistics(recipe, model))
        self._transfer = Transfer(next(model.parameters()).device, torch.float32, self._side, self._scale)
        decoder = CenterCropDecoder(self._side, recipe.val_resize, interpolation=recipe.val_interpolation)
        self._decode = Pipeline(beton, decoder).for_epoch(0)

    def centres(self, indices: np.ndarray) -> np.ndarray:
        """These samples as validation crops them."""
        images = np.empty((len(indices), self._side, self._side, 3), np.uint8)
        self._decode(indices, images)
        return images

    def normalised(self, images: np.ndarray) -> Tensor:
        no_labels = np.zeros(len(images), np.int64)
        return self._transfer.receive(self._transfer.send(torch.from_numpy(images), no_labels))[0]

    def restored(self, images: Tensor) -> np.ndarray:
        """The exact pixels of a float32 batch from a loader."""
        factor, offset = self._scale.astype(np.float32)
        return np.rint((images.permute(0, 2, 3, 1).cpu().numpy() - offset) / factor).astype(np.uint8)
