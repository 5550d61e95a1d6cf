"""Small data, models and training loops for the loaders' tests."""

import contextlib
import threading
from types import SimpleNamespace as Seen

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CLASSES = 5
RAW = {"mean": (0, 0, 0), "std": (1, 1, 1)}  # With these, `pixels` gives back the uint8 images.


def pictures(count, size=lambda _: (16, 16)):
    """Blocky random pictures whose colour tells their class. `size(random)` gives each one's sides."""
    random, samples = np.random.default_rng(0), []
    for index in range(count):
        (height, width), label = size(random), index % CLASSES
        coarse = random.integers(0, 160, (-(-height // 4), -(-width // 4), 3))
        coarse[..., label % 3] += 20 * label
        samples.append((coarse.repeat(4, 0).repeat(4, 1)[:height, :width].astype(np.uint8), label))
    return samples


def network(batch_norm=True):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(6) if batch_norm else nn.Identity()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, CLASSES)
    return nn.Sequential(nn.Conv2d(3, 6, 3, 2), norm, nn.ReLU(), *head)


def sgd(model, **settings):
    return torch.optim.SGD(model.parameters(), lr=0.1, **settings)


def pixels(images):
    return (images.permute(0, 2, 3, 1) * 255).round().byte().cpu().numpy()


def weights(model):
    return torch.cat([tensor.flatten() for tensor in model.state_dict().values()])


def steps(loader, model, batches=None, optimizer=None):
    """Train for an epoch, and yield each batch's description with its `images` and `labels`."""
    optimizer = optimizer or sgd(model)
    for images, labels in loader if batches is None else batches:
        batch = loader.batch
        with (
            getattr(model, "no_sync", contextlib.nullcontext)()
            if not batch.ends_update
            else torch.enable_grad()
        ):
            (functional.cross_entropy(model(images), labels) * batch.weight).backward()
        if batch.ends_update:
            optimizer.step()
            optimizer.zero_grad()
        yield Seen(**vars(batch), images=images, labels=labels)


def looks(loader):
    """An epoch's batches, with no training."""
    return [Seen(**vars(loader.batch), images=images, labels=labels) for images, labels in loader]


def order(batches):
    return np.concatenate([batch.indices for batch in batches])


def prefetch_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("sra-ffcv-prefetch")]
