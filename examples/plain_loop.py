"""Exact Sample-aware RandAugment in a plain PyTorch loop. Only the loader differs from ordinary training.

python examples/plain_loop.py DATA_DIR
torchrun --nproc-per-node 2 examples/plain_loop.py DATA_DIR
"""

import argparse
import os
from pathlib import Path

import timm
import torch
import torch.distributed as dist
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from sra_ffcv import Beton, DualLoader, ValidationLoader


@torch.no_grad()
def accuracy(network: torch.nn.Module, loader: ValidationLoader) -> float:
    network.eval()
    right = torch.zeros((), dtype=torch.int64, device=loader.device)
    for images, labels in loader:
        right += (network(images).argmax(1) == labels).sum()
    network.train()
    if dist.is_initialized():
        dist.all_reduce(right)
    return right.item() / loader.num_samples


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds train.beton and val.beton")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="per process")
    parser.add_argument("--resolution", type=int)
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    torch.manual_seed(0)
    data = Beton(args.data / "train.beton")
    network = timm.create_model(args.model, num_classes=data.num_classes)
    model = network.to(device, memory_format=torch.channels_last)
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        model = DistributedDataParallel(network)

    loader = DualLoader(data, model, args.batch_size, args.resolution, seed=0)
    validation = ValidationLoader(args.data / "val.beton", device, args.batch_size, loader.resolution)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * loader.updates_per_epoch)

    for epoch in range(1, args.epochs + 1):
        for images, labels in loader:
            # The weight is 1, except where the ranks' last batches differ in size.
            (functional.cross_entropy(model(images), labels) * loader.batch.weight).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        top1 = accuracy(network, validation)
        if not dist.is_initialized() or dist.get_rank() == 0:
            print(f"epoch {epoch}: mean score {loader.batch.scores.mean():.2f}, top-1 {top1:.1%}")

    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
