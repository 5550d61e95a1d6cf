"""Exact Sample-aware RandAugment under Lightning, whose checkpoints also hold the loader's place.

python examples/lightning_loop.py DATA_DIR
"""

import argparse
from pathlib import Path

import lightning
import timm
import torch
from torch.nn import functional

from sra_ffcv import Beton, DualLoader, ValidationLoader


class Classifier(lightning.LightningModule):
    def __init__(self, data: Path, model: str, batch_size: int, resolution: int | None) -> None:
        super().__init__()
        self.data, self.batch_size, self.resolution = data, batch_size, resolution
        self.network = timm.create_model(model, num_classes=Beton(data / "train.beton").num_classes)

    def setup(self, stage: str) -> None:
        # It shares the samples among the ranks by itself. Leave accumulate_grad_batches at 1.
        self.loader = DualLoader(self.data / "train.beton", self.network, self.batch_size, self.resolution)

    def train_dataloader(self) -> DualLoader:
        return self.loader

    def val_dataloader(self) -> ValidationLoader:
        # Lightning expects as many batches on every rank, so each validates on all images.
        return ValidationLoader(
            self.data / "val.beton", self.device, self.batch_size, self.resolution, distributed=False
        )

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        (images, labels), about = batch, self.loader.batch
        loss = functional.cross_entropy(self.network(images), labels)
        self.log(f"{about.phase}_loss", loss, prog_bar=True)
        return loss * about.weight

    def validation_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> None:
        images, labels = batch
        right = self.network(images).argmax(1) == labels
        self.log("top1", right.float().mean(), prog_bar=True, batch_size=len(labels), sync_dist=True)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.SGD(
            self.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4, nesterov=True
        )
        # Reading trainer.estimated_stepping_batches here would make Lightning skip the loader's saved place.
        updates = self.trainer.max_epochs * self.loader.updates_per_epoch
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds train.beton and val.beton")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="per process")
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--devices", default="auto")
    args = parser.parse_args()

    lightning.seed_everything(0)
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices)
    trainer.fit(Classifier(args.data, args.model, args.batch_size, args.resolution))
    trainer.print(f"top-1 {trainer.callback_metrics['top1']:.1%}")


if __name__ == "__main__":
    main()
