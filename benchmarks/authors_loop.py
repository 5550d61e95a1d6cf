"""SRA in a loop built as the paper's authors' is. `training.py` times it beside ours.

A torchvision DataLoader crops and flips the original files. On the device, each image gets its operators one
call at a time, on floats. Scoring is in float32, and on a GPU the step runs under fp16 autocast.
"""

import math
import random
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.nn import functional
from torchvision import transforms
from torchvision.transforms import functional as tf

from sra_ffcv.machine import available_cores
from sra_ffcv.training.bench import Work
from sra_ffcv.training.recipe import Recipe

BILINEAR = transforms.InterpolationMode.BILINEAR


def affine(
    image: torch.Tensor, shift: tuple[float, float] = (0, 0), shear: tuple[float, float] = (0, 0)
) -> torch.Tensor:
    angles = [math.degrees(math.atan(part)) for part in shear]
    return tf.affine(image, 0.0, list(shift), 1.0, angles, BILINEAR, center=[0, 0])


def posterize(image: torch.Tensor, m: float) -> torch.Tensor:
    step = 2 ** (4 * abs(m)) / 255
    return (image / step).floor() * step


OPERATORS = (
    lambda image, m: affine(image, shear=(0.3 * m, 0)),
    lambda image, m: affine(image, shear=(0, 0.3 * m)),
    lambda image, m: affine(image, shift=(0.45 * m * image.shape[2], 0)),
    lambda image, m: affine(image, shift=(0, 0.45 * m * image.shape[1])),
    lambda image, m: tf.rotate(image, 30 * m, BILINEAR),
    lambda image, m: tf.adjust_brightness(image, 1 + 0.9 * m),
    lambda image, m: tf.adjust_saturation(image, 1 + 0.9 * m),
    lambda image, m: tf.adjust_sharpness(image, 1 + 0.9 * m),
    lambda image, m: tf.adjust_contrast(image, 1 + 0.9 * m),
    lambda image, m: tf.solarize(image, 1 - abs(m)),
    posterize,
    lambda image, _: tf.equalize((image * 255).byte()) / 255,
    lambda image, _: tf.autocontrast(image),
    lambda image, _: image,
)


def augment(image: torch.Tensor, score: float | None, depth: int) -> torch.Tensor:
    for operator in random.choices(OPERATORS, k=depth):
        image = operator(image, random.choice((-1, 1)) * (random.random() if score is None else score))
    return image


class Photos(torch.utils.data.Dataset):
    def __init__(self, samples: list[tuple[Path, int]], side: int) -> None:
        crop = transforms.RandomResizedCrop(side, interpolation=transforms.InterpolationMode.BICUBIC)
        self.samples = samples
        self.transform = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.samples[index]
        return self.transform(Image.open(path).convert("RGB")), label


class AuthorsLoop:
    def __init__(
        self, recipe: Recipe, samples: list[tuple[Path, int]], classes: int, device: torch.device
    ) -> None:
        self.recipe, self.device, self.gamma = recipe, device, recipe.epsilon / math.log(classes)
        self.photos, self.on_gpu = Photos(samples, recipe.resolution), device.type == "cuda"
        self.model = timm.create_model(recipe.model, num_classes=classes).to(device)
        self.optimizer = torch.optim.SGD(
            self.model.parameters(), 1e-12, 0.9, weight_decay=1e-4, nesterov=True
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.on_gpu)

    def __call__(self) -> Iterator[Work]:
        # The workers end with the iterator, so that they load nothing while another loop is timed.
        loader = torch.utils.data.DataLoader(
            self.photos,
            2 * self.recipe.batch_size,
            sampler=torch.utils.data.RandomSampler(self.photos, replacement=True, num_samples=2**40),
            num_workers=self.recipe.threads or available_cores(),
            pin_memory=self.on_gpu,
            multiprocessing_context="fork",  # The quickest start.
        )
        for double in loader:
            explore, refine = zip(
                *(part.to(self.device, non_blocking=True).chunk(2) for part in double), strict=True
            )
            yield self.update(*explore, [None] * self.recipe.batch_size)
            yield self.update(*refine, self.score(*refine))

    def logits(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(tf.normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))

    @torch.no_grad()
    def score(self, images: torch.Tensor, labels: torch.Tensor) -> list[float]:
        probabilities = self.logits(images).softmax(1)
        target = functional.one_hot(labels, probabilities.shape[1]).float()
        return (functional.cosine_similarity(probabilities, target) ** self.gamma).tolist()

    def update(self, images: torch.Tensor, labels: torch.Tensor, scores: list) -> Work:
        images = torch.stack([augment(*each, self.recipe.depth) for each in zip(images, scores, strict=True)])
        with torch.autocast(self.device.type, torch.float16, enabled=self.on_gpu):
            loss = functional.cross_entropy(self.logits(images), labels)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return Work(len(labels))
