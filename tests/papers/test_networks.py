import pytest
import timm
import torch

from sra_ffcv.errors import InputError
from sra_ffcv.training.networks.pyramidnet import ShakeDrop
from sra_ffcv.training.networks.shake_shake import ShakeMix, TwoPathShortcut

SMALL = ["wrn_10_1", "shake_shake_8_2x16d", "pyramidnet_20_shakedrop"]


def outline(name, **settings):
    with torch.device("meta"):
        return timm.create_model(name, **settings)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("wrn_28_2", 1.5),
        ("wrn_28_10", 36.5),
        ("shake_shake_26_2x96d", 26.2),
        ("pyramidnet_272_shakedrop", 26.0),
    ],
)
def test_parameter_counts_are_the_published_ones(name, millions):
    assert round(sum(p.numel() for p in outline(name, num_classes=10).parameters()) / 1e6, 1) == millions


def test_any_depth_and_width():
    model = outline("wrn_28_2", depth=52, width=3)
    assert model.num_features == 192
    assert sum(getattr(layer, "kernel_size", None) == (3, 3) for layer in model.modules()) == 49
    with pytest.raises(InputError, match=r"6 n \+ 4, so not 27"):
        outline("wrn_28_2", depth=27)
    with pytest.raises(InputError, match="drop-path"):
        outline("wrn_28_2", drop_path_rate=0.1)


@pytest.mark.parametrize("name", SMALL)
def test_timm_interface_on_an_odd_size(name):
    model = timm.create_model(name, num_classes=7).eval()
    images = torch.randn(2, 3, 17, 21)
    features = model.forward_head(model.forward_features(images), pre_logits=True)
    assert features.shape == (2, model.num_features)
    assert torch.allclose(model.get_classifier()(features), model(images))
    model.reset_classifier(3)
    assert model(images).shape == (2, 3)
    assert timm.data.resolve_model_data_config(model)["input_size"] == (3, 32, 32)


@pytest.mark.parametrize("name", SMALL)
def test_autocast_keeps_precision_and_layout_and_reaches_every_parameter(name):
    model = timm.create_model(name).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        features = model.forward_features(torch.randn(4, 3, 8, 8).to(memory_format=torch.channels_last))
        model.forward_head(features).square().sum().backward()
    assert features.dtype == torch.bfloat16
    assert features.is_contiguous(memory_format=torch.channels_last)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("name", SMALL)
def test_compiles_as_one_graph_with_the_same_gradients(name):
    model, images = timm.create_model(name), torch.randn(4, 3, 8, 8)
    gradients = []
    for forward in (model, torch.compile(model, backend="eager", fullgraph=True)):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(forward(images).square().sum(), model.stem.weight)[0])
    torch.testing.assert_close(*gradients)


def factors(layer, *others):
    """What each of many images is multiplied by, on the way forward and on the way back."""
    torch.manual_seed(0)
    ones = torch.ones(20_000, 2, 1, 1, requires_grad=True)
    output = layer(ones, *others)
    output.sum().backward()
    assert torch.equal(output[:, 0], output[:, 1]) and torch.equal(ones.grad[:, 0], ones.grad[:, 1])
    return output.detach()[:, 0].flatten(), ones.grad[:, 0].flatten()


def assert_independent_uniforms(forward, backward, low):
    for values, start in ((forward, low), (backward, 0)):
        assert (values.sort().values - torch.linspace(start, 1, len(values))).abs().max() < 0.04
    assert torch.corrcoef(torch.stack([forward, backward]))[0, 1].abs() < 0.04


def test_shake_shake_draws_again_for_the_backward_pass():
    second = torch.zeros(20_000, 2, 1, 1, requires_grad=True)
    forward, backward = factors(ShakeMix(), second)
    assert_independent_uniforms(forward, backward, low=0)
    assert torch.allclose(second.grad[:, 0].flatten(), 1 - backward)
    assert (factors(ShakeMix().eval(), second)[0] == 0.5).all()


def test_shakedrop_draws_again_for_the_backward_pass():
    forward, backward = factors(ShakeDrop(0.7))
    passed = forward == 1
    assert torch.equal(passed, backward == 1)
    assert passed.float().mean() == pytest.approx(0.7, abs=0.01)
    assert_independent_uniforms(forward[~passed], backward[~passed], low=-1)
    assert torch.allclose(factors(ShakeDrop(0.7).eval())[0], torch.tensor(0.7))


def test_shakedrop_survival_falls_linearly_to_a_half():
    layers = [layer for layer in outline("pyramidnet_20_shakedrop").modules() if isinstance(layer, ShakeDrop)]
    assert [layer.survival for layer in layers] == pytest.approx([1 - n / 12 for n in range(1, 7)])


def test_the_downsampling_shortcut_reads_pixels_one_apart():
    shortcut = TwoPathShortcut(1, 2, stride=2)
    shortcut.norm = torch.nn.Identity()
    for path in (shortcut.even, shortcut.odd):
        torch.nn.init.ones_(path.weight)
    image = torch.arange(16.0).reshape(1, 1, 4, 4)
    assert shortcut(image).flatten().tolist() == [0, 2, 8, 10, 5, 7, 13, 15]
