"""Between uint8 images, which operators take, and a model's input."""

import numpy as np
import torch
from torch import Tensor, nn

from sra_ffcv.beton.reader import Beton
from sra_ffcv.loading.device import normalisation
from sra_ffcv.loading.pipeline import Pipeline
from sra_ffcv.ops.decoders import CenterCropDecoder
from sra_ffcv.training.models import channel_statistics
from sra_ffcv.training.recipe import Recipe


class Pixels:
    def __init__(self, recipe: Recipe, model: nn.Module, beton: Beton) -> None:
        scale = torch.from_numpy(normalisation(*channel_statistics(recipe, model)))
        self._factor, self._offset = scale.to(next(model.parameters()).device, torch.float32)
        self._side = recipe.resolution
        decoder = CenterCropDecoder(self._side, recipe.val_resize, interpolation=recipe.val_interpolation)
        self._decode = Pipeline(beton, decoder).for_epoch(0)

    def centres(self, indices: np.ndarray) -> np.ndarray:
        """These samples as validation crops them."""
        images = np.empty((len(indices), self._side, self._side, 3), np.uint8)
        self._decode(indices, images)
        return images

    def normalised(self, images: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(images).to(self._factor.device)
        return (pixels * self._factor + self._offset).permute(0, 3, 1, 2)

    def restored(self, images: Tensor) -> np.ndarray:
        """The exact pixels of a float32 batch from a loader."""
        return ((images.permute(0, 2, 3, 1) - self._offset) / self._factor).round().byte().cpu().numpy()
