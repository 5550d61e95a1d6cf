"""What a run is made of. Each field is a key of a YAML recipe and a flag of `sra-ffcv train`.

The defaults are the SRA paper's common settings. This module loads neither torch nor Numba, so help is quick.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _bounds(value: Any) -> Any:
    if value == "uniform":
        return (0.0, 1.0)
    return _listed(value) if isinstance(value, str) and "," in value else value


def _in_order(value: Any) -> Any:
    if isinstance(value, tuple) and value[0] > value[1]:
        raise ValueError("the lower bound comes first")
    return value


def _not_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


_NUMBER = BeforeValidator(_not_yes_or_no)
Count = Annotated[int, Field(ge=1), _NUMBER]
Whole = Annotated[int, Field(ge=0), _NUMBER]
Amount = Annotated[float, Field(ge=0), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
Fraction = Annotated[float, Field(ge=0, le=1), _NUMBER]
Part = Annotated[float, Field(gt=0, le=1), _NUMBER]
Rate = Annotated[float, Field(ge=0, lt=1), _NUMBER]
Level = Annotated[int, Field(ge=0, le=255), _NUMBER]
# The papers go up to 3.1. The limit catches "9" where 0.9 is meant.
Strength = Annotated[float, Field(ge=0, le=3.5), _NUMBER]
Magnitude = Annotated[
    Strength | tuple[Strength, Strength], BeforeValidator(_bounds), AfterValidator(_in_order)
]
# The hub calls timm's own models `timm/NAME`.
ModelName = Annotated[str, AfterValidator(lambda name: name.removeprefix("timm/"))]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Phases = Annotated[tuple[Literal["explore", "refine"], ...], BeforeValidator(_listed)]
Means = Annotated[tuple[Fraction, Fraction, Fraction], BeforeValidator(_listed)]
Deviations = Annotated[tuple[Positive, Positive, Positive], BeforeValidator(_listed)]


def _key(default: Any, meaning: str) -> Any:
    return Field(default, description=meaning)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Network(_Section):
    """Model"""

    model: ModelName = _key("resnet50", "a timm name, or one of the papers' CIFAR networks")
    pretrained: bool = _key(False, "start from timm's weights, with a new head for the data's classes")
    weights: str | None = _key(None, "start from this state dict, such as another run's model.pt")
    dropout: Rate = _key(0.0, "dropout before the classifier")
    drop_path: Rate = _key(0.0, "stochastic depth")


class Data(_Section):
    """Data"""

    resolution: Count = _key(224, "the side of the images that the model sees")
    crop: Literal["resized", "padded"] = _key(
        "resized", "ImageNet's random resized crop, or CIFAR's padded one"
    )
    padding: Whole = _key(4, "black pixels around the image before a padded crop")
    flip: bool = _key(True, "mirror half of the images")
    cutout: Whole = _key(0, "the side of Cutout's square, applied last")
    val_crop: Part = _key(0.875, "validation resizes the short side to resolution / val_crop")
    val_interpolation: Literal["bilinear", "bicubic"] = _key("bilinear", "of validation's resize")
    mean: Means | None = _key(None, "R,G,B; by default what timm gives for the model")
    std: Deviations | None = _key(None, "R,G,B; by default what timm gives for the model")
    holdout: Rate = _key(0.0, "validate on this part of the training set, and not on val.beton")
    subset: Part = _key(1.0, "train on this part of the training set")
    order: Literal["auto", "random", "pages"] = _key(
        "auto", "pages shuffles within a window of the file; auto does so if the data exceeds memory"
    )


class Augmentation(_Section):
    """Augmentation"""

    phases: Phases = _key(("explore", "refine"), "explore,refine is SRA; explore alone needs no scores")
    depth: Whole = _key(2, "operators per image, RandAugment's N")
    explore_depth: Whole | None = _key(None, "operators per image in exploration, if not depth")
    magnitude: Magnitude = _key(
        (0.0, 1.0), "exploration's: a fraction of each range, LOW,HIGH or uniform; above 1 widens the ranges"
    )
    final_magnitude: Magnitude | None = _key(None, "magnitude moves linearly to this by the last epoch")
    own_magnitudes: dict[str, Strength] = _key({}, "magnitudes of single operators, as '{Rotate: 0.9}'")
    noise: Amount = _key(0.0, "the deviation of normal noise on the magnitude")
    bins: Count | None = _key(None, "draw magnitudes from this many evenly spaced levels")
    chance: Fraction = _key(1.0, "the chance that a drawn operator is applied")
    operators: Names | dict[str, Amount] | None = _key(
        None, "names, or weights as '{Rotate: 2, Color: 1}'; by default the paper's 14"
    )
    drop_operators: Names = _key((), "operators to leave out")
    weight_steps: Whole = _key(0, "learn the operators' weights in this many steps; needs holdout")
    weight_rate: Positive = _key(0.02, "how far one such step moves the logarithms of the weights")
    ranges: str = _key("paper", "the operators' ranges: paper, torchvision, wide, timm or timm-inc")
    interpolation: Literal["bilinear", "nearest"] = _key("bilinear", "of the geometric operators")
    fill: Level = _key(0, "the grey level that geometric operators uncover")
    score: Literal["cosine", "euclidean"] = _key("cosine", "how a prediction becomes a magnitude")
    epsilon: Amount = _key(2.0, "the cosine's exponent is epsilon / ln(classes)")
    gamma: Amount | None = _key(None, "the cosine's exponent itself, in place of epsilon")
    copies: Count = _key(1, "views of each sample in its update: 8 for Batch Augment, 2 for Tied")
    tied_weight: Amount = _key(0.0, "the weight of Tied Augment's feature loss")


class Optimisation(_Section):
    """Optimisation"""

    epochs: Count = _key(270, "passes over the training set")
    batch_size: Count = _key(1024, "samples per weight update, over all ranks")
    lr: Positive = _key(0.4, "the peak learning rate; follows batch_size unless it is given")
    warmup_epochs: Amount = _key(
        5.0, "of linear rise from 0; at most a sixth of the epochs unless it is given"
    )
    schedule: Literal["cosine", "steps", "exponential"] = _key("cosine", "how the rate falls")
    optimizer: Literal["nesterov", "momentum", "adamw", "rmsprop"] = _key("nesterov", "the first two are SGD")
    momentum: Rate = _key(0.9, "of SGD and RMSProp")
    weight_decay: Amount = _key(1e-4, "L2 penalty, or AdamW's decoupled decay")
    decay_all: bool = _key(True, "decay biases and normalisation layers too")
    label_smoothing: Rate = _key(0.0, "in the training loss only")
    average: Rate = _key(0.0, "validate and save a moving average of the weights, with this decay")
    seed: Annotated[Whole, Field(lt=2**32)] = _key(0, "of the weights, the order and the augmentation")


class Machine(_Section):
    """Machine (these may change when a run continues)"""

    device: Literal["auto", "cpu", "cuda"] = _key("auto", "auto takes a GPU if there is one")
    precision: Literal["auto", "float32", "bf16", "fp16"] = _key(
        "auto", "auto is bf16 on GPUs that have it, fp16 on others and float32 on a CPU"
    )
    compile: bool | None = _key(None, "use torch.compile; by default on a GPU only")
    micro_batch: Count = _key(256, "the most samples in one forward pass, which is what BatchNorm sees")
    threads: Count | None = _key(None, "CPU threads per rank; by default its share of the cores")
    checkpoint_minutes: Amount = _key(10.0, "between checkpoints within an epoch")


SECTIONS = (Network, Data, Augmentation, Optimisation, Machine)


class Recipe(Machine, Optimisation, Augmentation, Data, Network):
    """All settings of a run. `recipe_files.load_recipe` makes one from YAML files and overrides."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.phases not in (("explore", "refine"), ("explore",), ("refine",)):
            raise ValueError("phases must be explore,refine or one of the two")
        if self.warmup_epochs > self.epochs:
            raise ValueError(f"warmup_epochs ({self.warmup_epochs:g}) exceeds epochs ({self.epochs})")
        if self.tied_weight and self.copies != 2:
            raise ValueError(f"tied_weight compares two views, so copies must be 2, not {self.copies}")
        if self.weight_steps and not self.holdout:
            raise ValueError("weight_steps learns from validation data, so it needs a holdout such as 0.1")
        if self.pretrained and self.weights:
            raise ValueError("pretrained and weights both say where to start: give one of them")
        return self

    @property
    def val_resize(self) -> int:
        return math.floor(self.resolution / self.val_crop + 0.5)

    def differences(self, earlier: dict[str, Any]) -> list[str]:
        """How this recipe would train another model than `earlier`, a recipe as JSON, did."""
        now = self.model_dump(mode="json", exclude=set(Machine.model_fields))
        before = {**Recipe().model_dump(mode="json"), **earlier}
        return [f"{key} was {before[key]}, now {value}" for key, value in now.items() if before[key] != value]
