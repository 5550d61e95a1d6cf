"""The papers' CIFAR and SVHN networks, which timm lacks. Importing this package registers them with timm.

Keyword arguments of `timm.create_model` give any other size, as in `create_model("wrn_28_2", depth=52)`.
"""

from typing import Any

from timm.models import build_model_with_cfg, register_model
from torch import nn

from sra_ffcv.training.networks.pyramidnet import PyramidNet
from sra_ffcv.training.networks.shake_shake import ShakeShake
from sra_ffcv.training.networks.wide_resnet import WideResNet

NETWORKS: dict[str, tuple[type[nn.Module], dict[str, int]]] = {
    **{
        f"wrn_{depth}_{width}": (WideResNet, {"depth": depth, "width": width})
        for depth in (10, 16, 22, 28, 40)
        for width in (1, 2, 4, 8, 10)
    },
    **{f"shake_shake_26_2x{width}d": (ShakeShake, {"depth": 26, "width": width}) for width in (32, 96)},
    "shake_shake_8_2x16d": (ShakeShake, {"depth": 8, "width": 16}),
    "pyramidnet_272_shakedrop": (PyramidNet, {"depth": 272, "widening": 200}),
    "pyramidnet_20_shakedrop": (PyramidNet, {"depth": 20, "widening": 24}),
}

_CIFAR = {
    "input_size": (3, 32, 32),
    "pool_size": (8, 8),
    "crop_pct": 1.0,
    "interpolation": "bilinear",
    "mean": (0.491, 0.482, 0.447),
    "std": (0.247, 0.243, 0.262),
    "num_classes": 10,
    "first_conv": "stem",
    "classifier": "head.fc",
}


def _register(name: str, network: type[nn.Module], size: dict[str, int]) -> None:
    def build(pretrained: bool = False, **settings: Any) -> nn.Module:
        settings = {**size, **settings}
        settings["pretrained_cfg"] = settings.get("pretrained_cfg") or dict(_CIFAR, architecture=name)
        return build_model_with_cfg(network, name, pretrained, **settings)

    build.__name__ = name
    register_model(build)


for _name, (_network, _size) in NETWORKS.items():
    _register(_name, _network, _size)
