"""Sample-aware RandAugment and fast augmentation operations for FFCV.

Each public name is imported on first use, so that importing the package loads neither torch nor FFCV.
"""

lazy from sra_ffcv.beton.reader import Beton
lazy from sra_ffcv.beton.writer import write_beton
lazy from sra_ffcv.errors import DamagedSampleError, InputError
lazy from sra_ffcv.loading.dual import DualLoader
lazy from sra_ffcv.loading.validation import ValidationLoader
lazy from sra_ffcv.ops.augment import Augment, RandAugment, SingleOperator, TrivialAugment
lazy from sra_ffcv.ops.decoders import CenterCropDecoder, RandomResizedCropDecoder
lazy from sra_ffcv.ops.patches import Cutout, PadCrop
lazy from sra_ffcv.policy.apply import apply_operators
lazy from sra_ffcv.policy.boxes import apply_with_boxes, augment_with_boxes
lazy from sra_ffcv.policy.buffer import MISBuffer
lazy from sra_ffcv.policy.operators import OPERATORS, Range
lazy from sra_ffcv.policy.patches import CutoutPolicy, PadCropPolicy
lazy from sra_ffcv.policy.policy import Policy
lazy from sra_ffcv.policy.presets import (
    timm_policy,
    torchvision_rand_augment,
    torchvision_trivial_augment_wide,
    trivial_augment,
)
lazy from sra_ffcv.policy.score import euclidean_score, magnitude_score
lazy from sra_ffcv.policy.transform import Transform

__all__ = [
    "OPERATORS",
    "Augment",
    "Beton",
    "CenterCropDecoder",
    "Cutout",
    "CutoutPolicy",
    "DamagedSampleError",
    "DualLoader",
    "InputError",
    "MISBuffer",
    "PadCrop",
    "PadCropPolicy",
    "Policy",
    "RandAugment",
    "RandomResizedCropDecoder",
    "Range",
    "SingleOperator",
    "Transform",
    "TrivialAugment",
    "ValidationLoader",
    "apply_operators",
    "apply_with_boxes",
    "augment_with_boxes",
    "euclidean_score",
    "magnitude_score",
    "timm_policy",
    "torchvision_rand_augment",
    "torchvision_trivial_augment_wide",
    "trivial_augment",
    "write_beton",
]
