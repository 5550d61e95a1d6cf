import math

import pytest
from training.small_runs import stepping, take_steps

from sra_ffcv.cli import main
from sra_ffcv.training.recipe_files import load_recipe


@pytest.fixture(scope="module")
def imagenette(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imagenette")
    main(["convert", str(real_data / "imagenette-1300"), str(folder)])
    return folder


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("name", ["imagenet-resnet50", "imagenet-resnet200"])
def test_the_papers_resnets_explore_and_refine_at_full_size(name, precision, imagenette):
    recipe = load_recipe(name, batch_size=2, warmup_epochs=0, precision=precision, threads=1)
    with stepping(recipe, imagenette) as (step, loader):
        outputs = []
        step.model.layer4.register_forward_hook(
            lambda _, __, out: outputs.append((out.shape, str(out.dtype)))
        )
        (explored, first), (refined, second) = take_steps(step, loader, 2)
    assert outputs == [((2, 2048, 7, 7), f"torch.{precision.replace('bf', 'bfloat')}")] * 3
    assert (explored.phase, refined.phase) == ("explore", "refine") and math.isfinite(first + second)
    assert ((refined.scores > 0) & (refined.scores < 1)).all()
    assert step.is_finite() and step.model.layer1[0].bn3.weight.any()  # That scale starts at zero.
