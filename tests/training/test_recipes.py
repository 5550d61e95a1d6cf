import argparse
import functools
import math
import re
import shlex

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training.small_runs import stepping, take_steps

from sra_ffcv.cli import train as train_command
from sra_ffcv.cli.recipe_flags import recipe_from
from sra_ffcv.errors import InputError
from sra_ffcv.training.models import create_model
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.recipe_files import RECIPES, VARIANTS, load_recipe, names, parse_value
from sra_ffcv.training.run_folder import RunFolder

SHAKE, WIDE, NARROW = "shake_shake_26_2x96d", "wrn_28_10", "wrn_28_2"
SRA_KEYS = "model", "epochs", "batch_size", "lr", "weight_decay", "resolution", "label_smoothing", "cutout"
# The SRA paper's Tables A2 and A3, and section A.7.
SRA = {
    "cifar10-wrn-28-10": (WIDE, 200, 128, 0.1, 5e-4, 32, 0, 16),
    "cifar100-wrn-28-10": (WIDE, 200, 128, 0.1, 5e-4, 32, 0, 16),
    "cifar10-shake-shake": (SHAKE, 1800, 128, 0.01, 1e-3, 32, 0, 16),
    "cifar100-shake-shake": (SHAKE, 1800, 128, 0.01, 1e-3, 32, 0, 16),
    "cifar10-wrn-28-10-x8": (WIDE, 200, 128, 0.1, 5e-4, 32, 0, 16),
    "cifar100-wrn-28-10-x8": (WIDE, 35, 128, 0.4, 5e-4, 32, 0, 16),
    "cifar10-shake-shake-x8": (SHAKE, 200, 128, 0.08, 1e-3, 32, 0, 16),
    "cifar100-shake-shake-x8": (SHAKE, 200, 128, 0.08, 1e-3, 32, 0, 16),
    "imagenet-resnet50": ("resnet50", 270, 1024, 0.4, 1e-4, 224, 0, 0),
    "imagenet-resnet50-smooth": ("resnet50", 270, 1024, 0.4, 1e-4, 224, 0.1, 0),
    "imagenet-resnet200": ("resnet200", 270, 1024, 0.4, 1e-4, 224, 0, 0),
    "imagenet-resnet200-smooth": ("resnet200", 270, 1024, 0.4, 1e-4, 224, 0.1, 0),
    "imagenet-deit-tiny": ("deit_tiny_patch16_224", 300, 1024, 1e-3, 0.05, 224, 0.1, 0),
    "food101-resnet50": ("resnet50", 270, 1024, 0.4, 1e-4, 224, 0.1, 0),
}
RA_KEYS = "model", "epochs", "batch_size", "lr", "weight_decay", "resolution", "depth", "magnitude"
# RandAugment's section A.2. Its ImageNet rates are per 256 samples, and its magnitudes are tenths.
RA = {
    "ra-cifar10-wrn-28-2": (NARROW, 200, 128, 0.1, 5e-4, 32, 3, 4 / 10),
    "ra-cifar10-wrn-28-10": (WIDE, 200, 128, 0.1, 5e-4, 32, 3, 5 / 10),
    "ra-cifar10-shake-shake": (SHAKE, 1800, 128, 0.01, 1e-3, 32, 3, 9 / 10),
    "ra-cifar10-pyramidnet": ("pyramidnet_272_shakedrop", 1800, 64, 0.05, 5e-5, 32, 3, 7 / 10),
    "ra-svhn-core-wrn-28-2": (NARROW, 200, 128, 5e-3, 5e-3, 32, 3, 9 / 10),
    "ra-svhn-core-wrn-28-10": (WIDE, 200, 128, 5e-3, 5e-3, 32, 3, 9 / 10),
    "ra-svhn-full-wrn-28-2": (NARROW, 160, 128, 5e-3, 1e-3, 32, 3, 5 / 10),
    "ra-svhn-full-wrn-28-10": (WIDE, 160, 128, 5e-3, 1e-3, 32, 3, 7 / 10),
    "ra-imagenet-resnet50": ("resnet50", 180, 4096, 0.1 * 16, 1e-4, 224, 2, 9 / 10),
    "ra-imagenet-efficientnet-b5": ("tf_efficientnet_b5", 350, 4096, 0.016 * 16, 1e-5, 456, 2, 17 / 10),
    "ra-imagenet-efficientnet-b7": ("tf_efficientnet_b7", 350, 4096, 0.016 * 16, 1e-5, 600, 2, 28 / 10),
}


def values(recipe, *keys):
    return tuple(getattr(recipe, key) for key in keys)


def from_flags(*arguments):
    parser = argparse.ArgumentParser()
    train_command.add_arguments(parser)
    return recipe_from(parser.parse_args(["--data=x", "--out=y", *arguments]))


def test_every_recipe_is_checked_against_a_paper():
    assert set(names()) == {*SRA, *RA, "demo", "finetune"}


@pytest.mark.parametrize("name", SRA)
def test_sra_recipes_have_the_papers_values(name):
    recipe = load_recipe(name)
    assert values(recipe, *SRA_KEYS) == SRA[name]
    assert values(recipe, "phases", "depth", "magnitude", "ranges") == (
        ("explore", "refine"),
        2,
        (0, 1),
        "paper",
    )
    assert values(recipe, "warmup_epochs", "schedule", "dropout", "decay_all") == (5, "cosine", 0, True)
    assert values(recipe, "epsilon", "gamma") == (2, 1 if "deit" in name or "food" in name else None)
    assert values(recipe, "optimizer", "drop_path") == (("adamw", 0.1) if "deit" in name else ("nesterov", 0))
    assert values(recipe, "crop", "val_resize") == (("padded", 32) if "cifar" in name else ("resized", 256))
    assert recipe.copies == (8 if name.endswith("x8") else 1)


@pytest.mark.parametrize("name", RA)
def test_randaugment_recipes_have_the_appendixs_values(name):
    recipe = load_recipe(name)
    assert values(recipe, *RA_KEYS) == RA[name] and recipe.phases == ("explore",)
    if "efficientnet" in name:
        assert values(recipe, "optimizer", "momentum", "micro_batch") == ("rmsprop", 0.9, 4096 // 256)
        assert recipe.val_resize == recipe.resolution + 32
    elif "imagenet" in name:
        assert values(recipe, "optimizer", "momentum", "micro_batch") == ("momentum", 0.9, 4096 // 32)
    else:
        assert values(recipe, "schedule", "cutout") == ("cosine", 16)


@pytest.mark.parametrize("path", sorted(RECIPES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_each_file_is_headed_by_a_command_that_uses_it(path):
    program, command, *arguments = shlex.split(path.read_text().splitlines()[1].removeprefix("# "))
    assert program == "sra-ffcv" and path.stem in (command, *arguments)
    if command == "train":
        variant = [path.stem] if path.parent == VARIANTS else []
        assert from_flags(*arguments) == load_recipe(arguments[0], variant=variant)


@functools.lru_cache(maxsize=1)
def network(name, dropout, drop_path):
    return create_model(Recipe(model=name, dropout=dropout, drop_path=drop_path, resolution=32), 3)


@pytest.mark.parametrize("name", sorted(names(), key=lambda name: load_recipe(name).model))
def test_every_recipe_takes_real_steps(name, data):
    recipe = load_recipe(name)
    small = {"resolution": 8, "padding": 1, "cutout": 2} if recipe.crop == "padded" else {"resolution": 32}
    samples = max(1, 4 // recipe.copies)
    recipe = load_recipe(name, **small, batch_size=samples, threads=1, device="cpu")
    model = network(recipe.model, recipe.dropout, recipe.drop_path)
    before = model.get_classifier().weight.clone()
    with stepping(recipe, data, model) as (step, loader):
        steps = take_steps(step, loader, 2)
    assert all(math.isfinite(loss) and len(batch.indices) == samples * recipe.copies for batch, loss in steps)
    assert [batch.scores is not None for batch, _ in steps] == [False, "refine" in recipe.phases]
    assert step.is_finite() and not torch.equal(before, model.get_classifier().weight)


def test_resnet_blocks_start_as_the_identity():
    model = create_model(load_recipe("imagenet-resnet50"), 10)
    blocks = [block for block in model.modules() if isinstance(block, timm.models.resnet.Bottleneck)]
    assert len(blocks) == 16 and not any(block.bn3.weight.any() for block in blocks)


def test_rate_warm_up_and_resize_follow_the_flags():
    recipe = from_flags("imagenet-resnet50", "--batch-size=32", "--epochs=6", "--resolution=112")
    assert values(recipe, "lr", "warmup_epochs", "val_resize") == (0.0125, 1, 128)
    recipe = from_flags(
        "imagenet-resnet50", "--batch-size=32", "--epochs=6", "--lr=1e-1", "--warmup-epochs=3"
    )
    assert values(recipe, "lr", "warmup_epochs") == (0.1, 3)
    assert values(from_flags("imagenet-deit-tiny", "--epsilon=3"), "epsilon", "gamma") == (3, None)
    assert not from_flags("finetune", "--weights=model.pt").pretrained
    assert from_flags("finetune", "--model=timm/resnet50.a1_in1k") == load_recipe("finetune")


def test_flags_take_lists_tables_and_switches():
    recipe = from_flags(
        *(
            "demo",
            "--magnitude=0.1,0.4",
            "--operators={Rotate: 2, Color: 1}",
            "--drop-operators=Color, Rotate",
        ),
        *("--flip", "--no-compile", "--gamma=none", "--mean=[0.1, 0.2, 0.3]"),
    )
    assert values(recipe, "magnitude", "operators", "drop_operators", "flip", "compile", "gamma", "mean") == (
        *((0.1, 0.4), {"Rotate": 2, "Color": 1}, ("Color", "Rotate")),
        *(True, False, None, (0.1, 0.2, 0.3)),
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_builds_on_others(encoding, tmp_path):
    (tmp_path / "common.yaml").write_text("base: cifar10-wrn-28-10\nvariant: [randaugment, tied]\n")
    text = "# café\r\nbase: common.yaml\r\nbatch-size: 64\r\nweight_decay: 1e-3\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    expected = load_recipe(
        "cifar10-wrn-28-10", variant=["randaugment", "tied"], batch_size=64, weight_decay=1e-3
    )
    assert load_recipe(tmp_path / "mine.yaml") == expected and expected.lr == 0.05


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "unknown recipe key 'epoch'. Did you mean epochs"),
        ("epochs: 0", "epochs cannot be 0"),
        ("epochs: yes", "epochs cannot be True"),
        ("lr: .nan", "lr cannot be nan"),
        ("magnitude: 9", "magnitude cannot be 9"),
        ("magnitude: [0.5, 0.1]", "magnitude cannot be [0.5, 0.1]"),
        ("mean: [124, 116, 104]", "mean cannot be"),
        ("lr: 1\nlr: 2", "lr is given twice"),
        ("lr: [", "not valid YAML"),
        ("- lr", "must hold lines of"),
        ("base: mine.yaml", "is its own base"),
        ("base: imagenet-resnet", "Did you mean imagenet-resnet50"),
        ("phases: refine,explore", "phases must be"),
        ("tied_weight: 20", "copies must be 2"),
        ("weight_steps: 5", "needs a holdout"),
        ("epochs: 2\nwarmup_epochs: 3", "exceeds epochs"),
    ],
)
def test_a_wrong_recipe_gets_one_line(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_recipe(tmp_path / "mine.yaml")
    assert "\n" not in str(error.value)


WORDS = [
    "0",
    "1",
    "2",
    "-1",
    "0.5",
    "1e-3",
    "1e400",
    "nan",
    "none",
    "true",
    "",
    "uniform",
    "0.1,0.2",
    "[]",
    "[1",
]


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(list(Recipe.model_fields)), st.sampled_from(WORDS), max_size=2))
def test_any_flags_are_refused_or_survive_the_run_folder(tmp_path_factory, words):
    try:
        recipe = load_recipe("demo", **{key: parse_value(key, word) for key, word in words.items()})
    except InputError as error:
        assert "\n" not in str(error)
        return
    folder = RunFolder(tmp_path_factory.mktemp("resolved"))
    folder.describe(recipe, {})
    assert folder.recipe() == recipe
