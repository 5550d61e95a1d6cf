"""Trains torchvision's RetinaNet with RandAugment, from annotations in COCO's format.

    python examples/retinanet.py coco/train2017 coco/annotations/instances_train2017.json \\
        --out runs/retinanet --val coco/val2017 coco/annotations/instances_val2017.json

The defaults are those of RandAugment's appendix A.3 for ResNet-101; docs/research.md lists what it leaves
open. The same command continues a stopped run. It needs `pip install pycocotools`.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.models.detection.retinanet import RetinaNet, RetinaNetClassificationHead
from torchvision.ops import FeaturePyramidNetwork, sigmoid_focal_loss
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from sra_ffcv import Policy, augment_with_boxes
from sra_ffcv.beton.pixels import as_viewed, open_image
from sra_ffcv.errors import InputError, whole_number
from sra_ffcv.training.run_folder import RunFolder, replacing

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 1.5
RATE_AT_64, WEIGHT_DECAY = 0.08, 1e-4
JITTER = 0.8, 1.2
CHANNELS = 256


class Coco(Dataset):
    """Square images with their boxes. With a policy: flipped, scaled at random, cropped and augmented."""

    def __init__(self, folder, annotations, size, policy=None, seed=0):
        self.folder, self.size, self.policy, self.seed, self.epoch = Path(folder), size, policy, seed, 0
        try:
            content = json.loads(Path(annotations).read_bytes())
            self.content = None if policy else content  # Gigabytes for COCO, and only mAP needs it.
            self.names = {category["id"]: category.get("name") for category in content["categories"]}
            self.categories = sorted(self.names)
            self.images = [(image["id"], image["file_name"]) for image in content["images"]]
            self.sizes = [(image["width"], image["height"]) for image in content["images"]]
            labels = {category: label for label, category in enumerate(self.categories)}
            self.objects = {identity: [] for identity, _ in self.images}
            if len(self.objects) < len(self.images):
                raise ValueError("two images have the same id")
            for found in content["annotations"]:
                left, top, width, height = found["bbox"]
                if not found.get("iscrowd") and width > 0 and height > 0:
                    row = left, top, left + width, top + height, labels[found["category_id"]]
                    self.objects[found["image_id"]].append(row)
        except KeyError as error:
            raise InputError(f"{annotations} is not in COCO's format: it has no key or id {error}") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"{annotations} is not in COCO's format: {error}") from None
        if not self.images:
            raise InputError(f"{annotations} lists no images")
        for _, name in self.images:
            if not (self.folder / name).is_file():
                raise InputError(f"{annotations} lists {name}, which is not in {folder}")

    def __len__(self):
        return len(self.images)

    def picture(self, index):
        """The image as it was annotated: upright, unless only the stored orientation has the stated size."""
        name, (width, height) = self.images[index][1], self.sizes[index]
        for rotate in True, False:
            try:
                pixels = as_viewed(open_image((self.folder / name).read_bytes()), rotate)
            except (OSError, ValueError) as error:
                raise InputError(f"{name} cannot be read: {error}") from None
            if (image := Image.fromarray(pixels)).size == (width, height):
                return image
        raise InputError(f"{name} is {image.width}x{image.height}, but was annotated at {width}x{height}")

    def __getitem__(self, index):
        image = self.picture(index)
        objects = np.array(self.objects[self.images[index][0]], np.float64).reshape(-1, 5)
        boxes, labels = objects[:, :4], objects[:, 4].astype(np.int64)
        random = np.random.default_rng([self.seed, self.epoch, index])
        scale = self.size / max(image.size) * (random.uniform(*JITTER) if self.policy else 1)
        sides = np.maximum(1, np.round(np.multiply(image.size, scale))).astype(int)
        scales = np.tile(sides / image.size, 2)
        image, boxes = image.resize(tuple(sides), Image.Resampling.BILINEAR), boxes * scales
        if self.policy:
            if random.random() < 0.5:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
                boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
            corner = random.integers(np.maximum(0, sides - self.size) + 1)
            image = image.crop(np.append(corner, np.minimum(sides, corner + self.size)).tolist())
            # Before the padding, which would shift the colour operators' means and histograms.
            image, boxes, kept = augment_with_boxes(
                self.policy, image, boxes - np.tile(corner, 2), index=index, epoch=self.epoch, seed=self.seed
            )
            labels = labels[kept]
        image = np.asarray(image)
        square = np.pad(image, [(0, self.size - image.shape[0]), (0, self.size - image.shape[1]), (0, 0)])
        target = {"boxes": torch.tensor(boxes, dtype=torch.float32), "labels": torch.tensor(labels)}
        return torch.from_numpy(square).permute(2, 0, 1), target | {"scales": torch.tensor(scales)}


class Pyramid(nn.Module):
    """Levels 3 to 7 on a timm backbone, since torchvision has no ResNet-200."""

    out_channels = CHANNELS

    def __init__(self, name):
        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no model named {name!r}")
        self.body = timm.create_model(name, features_only=True, out_indices=(-3, -2, -1))
        widths = self.body.feature_info.channels()
        self.levels = FeaturePyramidNetwork(widths, CHANNELS, LastLevelP6P7(CHANNELS, CHANNELS))

    def forward(self, images):
        return self.levels({str(level): features for level, features in enumerate(self.body(images))})


class FocalHead(RetinaNetClassificationHead):
    """torchvision's head has no setting for the focal loss, whose gamma it leaves at 2."""

    def compute_loss(self, targets, head_outputs, matched_idxs):
        losses = []
        for target, logits, matches in zip(targets, head_outputs["cls_logits"], matched_idxs, strict=True):
            found, counted = matches >= 0, matches != self.BETWEEN_THRESHOLDS
            wanted = torch.zeros_like(logits, dtype=torch.float32)
            wanted[found, target["labels"][matches[found]]] = 1
            loss = sigmoid_focal_loss(
                logits[counted].float(), wanted[counted], FOCAL_ALPHA, FOCAL_GAMMA, "sum"
            )
            losses.append(loss / found.sum().clamp(min=1))
        return torch.stack(losses).mean()


def create_model(backbone, classes, size):
    model = RetinaNet(Pyramid(backbone), classes, min_size=size, max_size=size, detections_per_img=100)
    model.head.classification_head = FocalHead(CHANNELS, model.head.classification_head.num_anchors, classes)
    return model


def rate_factor(progress):
    """A linear warm-up over the first 1% of the run, and a tenth of the rate at 80% and again at 93%."""
    return min(1, progress / 0.01) * 0.1 ** ((progress > 0.8) + (progress > 0.93))


def batches(data, args, device, order=None):
    loader = DataLoader(data, args.batch_size, sampler=order, num_workers=args.workers, collate_fn=list)
    for samples in loader:
        images = [image.to(device) / 255 for image, _ in samples]
        yield images, [{key: value.to(device) for key, value in target.items()} for _, target in samples]


def train_epoch(model, optimizer, data, args, device):
    model.train()
    order = np.random.default_rng([args.seed, data.epoch]).permutation(len(data)).tolist()
    updates, total = math.ceil(len(data) / args.batch_size), 0.0
    in_bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    for update, (images, targets) in enumerate(batches(data, args, device, order), start=1):
        progress = (data.epoch + update / updates) / args.epochs
        optimizer.param_groups[0]["lr"] = RATE_AT_64 * args.batch_size / 64 * rate_factor(progress)
        for start in range(0, len(images), args.micro_batch):
            piece = slice(start, start + args.micro_batch)
            with torch.autocast(device, torch.bfloat16, enabled=in_bf16):
                loss = sum(model(images[piece], targets[piece]).values()) * len(images[piece])
            (loss / len(images)).backward()
            total += loss.item()
        if not math.isfinite(total):
            raise InputError(f"the loss is not finite in epoch {data.epoch + 1}. The last checkpoint is kept")
        optimizer.step()
        optimizer.zero_grad()
    return total / len(data)


@torch.no_grad()
def detect(model, data, categories, args, device):
    """Every detection, in the format of COCO's results and in the pixels of the original images."""
    model.eval()
    results, identities = [], (identity for identity, _ in data.images)
    for images, targets in batches(data, args, device):
        for image, target in zip(images, targets, strict=True):
            found, identity = model([image])[0], next(identities)
            boxes = found["boxes"] / target["scales"]
            boxes[:, 2:] -= boxes[:, :2]
            results += [
                {"image_id": identity, "category_id": categories[label], "bbox": box, "score": score}
                for box, label, score in zip(
                    boxes.tolist(), found["labels"].tolist(), found["scores"].tolist(), strict=True
                )
            ]
    return results


def mean_average_precision(results, data):
    if not results:
        return 0.0
    # Labelling tools often leave these keys out, and COCOeval never counts an object with id 0 as found.
    objects = [
        {"iscrowd": 0, "area": found["bbox"][2] * found["bbox"][3], **found, "id": number}
        for number, found in enumerate(data.content["annotations"], start=1)
    ]
    truth = COCO()
    truth.dataset = {"info": {}, **data.content, "annotations": objects}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0]


def parse(argv):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", help="the folder of training images")
    parser.add_argument("annotations", help="their JSON file")
    parser.add_argument("--out", type=Path, required=True, help="the folder of the run")
    parser.add_argument("--val", nargs=2, metavar=("IMAGES", "ANNOTATIONS"), help="measure mAP at the end")
    for flag, default, meaning in (
        ("--backbone", "resnet101", "a timm name"),
        ("--depth", 1, "operators per image, the paper's N"),
        ("--magnitude", 0.5, "the paper's M / 10: 0.6 for resnet200"),
        ("--size", 640, "the side of the square that images are scaled into"),
        ("--epochs", 300, "passes over the training images"),
        ("--batch-size", 64, "images per update; the rate follows it"),
        ("--micro-batch", 8, "images per forward pass"),
        ("--workers", 8, "loading processes"),
        ("--seed", 0, "of the weights, the order and the augmentation"),
    ):
        parser.add_argument(flag, type=type(default), default=default, help=f"{meaning} ({default})")
    args = parser.parse_args(argv)
    args.out = args.out.expanduser()
    for name in "size", "epochs", "batch_size", "micro_batch", "workers", "seed":
        whole_number(name, getattr(args, name), least=0 if name in ("workers", "seed") else 1)
    return args


def main(argv=None):
    args = parse(argv)
    data = Coco(args.images, args.annotations, args.size, Policy(args.depth, args.magnitude), args.seed)
    validation = Coco(*args.val, args.size) if args.val else None
    if validation and (unknown := validation.names.items() - data.names.items()):
        raise InputError(f"{args.val[1]} has the category {unknown.pop()}, which {args.annotations} has not")
    with RunFolder(args.out).lock():
        run(args, data, validation)


def run(args, data, validation):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(args.seed)
    model = create_model(args.backbone, len(data.categories), args.size).to(device)
    optimizer = torch.optim.SGD(model.parameters(), RATE_AT_64, momentum=0.9, weight_decay=WEIGHT_DECAY)
    names = "backbone", "depth", "magnitude", "size", "epochs", "batch_size", "seed"
    settings = {name: getattr(args, name) for name in names}
    settings |= {"format": 1, "images": len(data), "categories": data.categories}
    checkpoint, done = args.out / "retinanet.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, device, weights_only=True)
        if changed := [name for name in settings if saved["settings"].get(name) != settings[name]]:
            raise InputError(f"{checkpoint} was trained with another {changed[0]}. Choose another --out")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epochs"]
    for epoch in range(done, args.epochs):
        data.epoch = epoch
        print(f"epoch {epoch + 1}: loss {train_epoch(model, optimizer, data, args, device):.4f}", flush=True)
        with replacing(checkpoint) as file:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({"settings": settings, "epochs": epoch + 1, **state}, file)
    if validation:
        results = detect(model, validation, data.categories, args, device)
        (args.out / "detections.json").write_text(json.dumps(results))
        print(f"mAP {mean_average_precision(results, validation):.1f}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(f"retinanet: error: {error}")
