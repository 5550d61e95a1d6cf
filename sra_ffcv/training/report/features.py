"""Figure 3 of the SRA paper: where a model puts training images, and their augmented copies."""

from typing import Any

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from sra_ffcv.errors import InputError
from sra_ffcv.loading.phases import scores_of
from sra_ffcv.policy.draws import sample_keys
from sra_ffcv.policy.policy import Policy
from sra_ffcv.training.data import Data, split
from sra_ffcv.training.models import load_model
from sra_ffcv.training.pixels import Pixels
from sra_ffcv.training.policies import score_function
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.step import place

CLASSES = 10  # More colours cannot be told apart.
COMPONENTS = 64
_BATCH = 64


class Viewer:
    """A run's model in evaluation mode, looking at centre crops of its training images."""

    def __init__(self, run: RunFolder, data: Data) -> None:
        self._recipe, self._labels = run.recipe(), data.train.labels
        self._model: Any = place(
            load_model(run), torch.device("cuda" if torch.cuda.is_available() else "cpu")
        )
        self._pixels = Pixels(self._recipe, self._model, data.train)

    def predictions(self, indices: np.ndarray) -> list[int]:
        logits = [self._look(self._pixels.centres(batch))[1] for batch in _batches(indices)]
        return torch.cat(logits).argmax(1).tolist()

    def features(self, indices: np.ndarray, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
        """Of each image and of an augmented copy. A policy that reads scores gets this model's."""
        original, augmented = [], []
        for batch in _batches(indices):
            images = self._pixels.centres(batch)
            features, logits = self._look(images)
            if (buffer := scores_of(policy)) is not None:
                buffer[batch] = score_function(self._recipe)(logits, torch.from_numpy(self._labels[batch]))
            keys = sample_keys(self._recipe.seed, "report", 0, batch)
            original.append(features)
            augmented.append(self._look(policy.apply(images, keys, batch))[0])
        return torch.cat(original).numpy(), torch.cat(augmented).numpy()

    @torch.no_grad()
    def _look(self, images: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        maps = self._model.forward_features(self._pixels.normalised(images))
        features, logits = self._model.forward_head(maps, pre_logits=True), self._model.forward_head(maps)
        if not logits.isfinite().all():
            raise InputError("the model's output is not finite")
        return features.flatten(1).cpu(), logits.cpu()


def chosen_samples(data: Data, count: int) -> np.ndarray:
    """About `count` images that the run trained on, stratified over up to ten evenly spaced classes."""
    labels = data.train.labels
    indices = np.arange(len(labels)) if data.train_indices is None else data.train_indices
    present = np.unique(labels[indices])
    shown = present[np.linspace(0, len(present) - 1, min(CLASSES, len(present))).round().astype(int)]
    indices = indices[np.isin(labels[indices], shown)]
    kept, _ = split(labels[indices], 0, min(1, count / len(indices)))
    return indices if kept is None else indices[kept]


def embed(original: np.ndarray, augmented: np.ndarray) -> list[np.ndarray]:
    """Both sets in one plane: PCA to 64 dimensions, then t-SNE."""
    features = np.concatenate([original, augmented])
    if not np.ptp(features, axis=0).any():
        raise InputError("the model gives every image the same features")
    reduced = PCA(min(COMPONENTS, *features.shape), random_state=0).fit_transform(features)
    plane = TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0).fit_transform(reduced)
    return np.split(plane, 2)


def _batches(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, range(_BATCH, len(indices), _BATCH))
