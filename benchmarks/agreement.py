"""How often a pretrained model's answer matches torchvision's pipeline: python benchmarks/agreement.py PHOTOS

PHOTOS is a folder of class folders. The model, timm/resnet18.a1_in1k, comes from Hugging Face.
"""

import argparse
import tempfile
from pathlib import Path

import ffcv
import timm
import torch
from ffcv.fields.decoders import CenterCropRGBImageDecoder
from ffcv.transforms import ToTensor
from loader import files, write_stock
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from sra_ffcv import CenterCropDecoder, write_beton


def crops(beton: Path, decoder: object) -> torch.Tensor:
    pipelines = {"image": [decoder, ToTensor()]}
    loader = ffcv.Loader(str(beton), 50, num_workers=1, drop_last=False, pipelines=pipelines)
    return torch.cat([images.clone() for images, _ in loader]).permute(0, 3, 1, 2)


@torch.inference_mode()
def answers(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return torch.cat([model(normalise(batch / 255)).argmax(1) for batch in images.contiguous().split(10)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    photos = parser.parse_args().photos
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    dataset = ImageFolder(photos, v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.PILToTensor()]))
    standard = torch.stack([image for image, _ in dataset])
    with tempfile.TemporaryDirectory() as name:
        ours, stock = Path(name, "ours.beton"), Path(name, "stock.beton")
        write_beton(ours, files(photos), storage="original", exif_rotation=False, progress=False)
        write_stock(stock, photos)
        candidates = {
            "sra-ffcv": crops(ours, CenterCropDecoder(224, resize=256)),
            "stock FFCV": crops(stock, CenterCropRGBImageDecoder((224, 224), 224 / 256)),
        }
    expected = answers(model, standard)
    for name, images in candidates.items():
        pixels, top1 = (images == standard).flatten(1).all(1), answers(model, images) == expected
        print(f"{name}: same answer on {top1.sum()} of {len(images)} images, same pixels on {pixels.sum()}")


if __name__ == "__main__":
    main()
