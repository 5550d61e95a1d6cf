import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from sra_ffcv.errors import InputError
from sra_ffcv.policy.policy import Policy

spec = importlib.util.spec_from_file_location(
    "retinanet", Path(__file__).parents[2] / "examples/retinanet.py"
)
retinanet = importlib.util.module_from_spec(spec)
spec.loader.exec_module(retinanet)


@pytest.fixture
def coco(tmp_path):
    """Three white rectangles, a crowd, an image of nothing, category ids with a gap, an id 0 and a BOM."""
    boxes = [[30, 24, 40, 30], [40, 20, 24, 36], [36, 30, 30, 20], None]
    for number, box in enumerate(boxes):
        image = Image.new("L" if number else "RGB", (100, 76))
        if box:
            image.paste("white", (box[0], box[1], box[0] + box[2], box[1] + box[3]))
        image.save(tmp_path / f"{number}.png")
    objects = [
        {"image_id": 10 + n, "category_id": (3, 90)[n % 2], "bbox": box} for n, box in enumerate(boxes[:3])
    ]
    objects.append({"image_id": 10, "category_id": 3, "bbox": [0, 0, 9, 9], "iscrowd": 1})
    content = {
        "images": [{"id": 10 + n, "file_name": f"{n}.png", "width": 100, "height": 76} for n in range(4)],
        "annotations": [found | {"id": n} for n, found in enumerate(objects)],
        "categories": [{"id": 90}, {"id": 3}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return [str(tmp_path), str(tmp_path / "boxes.json")]


def test_boxes_follow_flip_jitter_crop_and_operators(coco):
    data = retinanet.Coco(
        *coco, 96, Policy(1, 0.5, operators=["ShearX", "ShearY", "TranslateX", "TranslateY"])
    )
    for data.epoch in range(20):
        image, target = data[1]
        ys, xs = np.nonzero(image[0].numpy() >= 100)
        assert image.shape == (3, 96, 96) and target["labels"].tolist() == [1]
        assert np.abs(target["boxes"].numpy() - [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).max() <= 1
    assert [len(data[index][1]["boxes"]) for index in (0, 3)] == [1, 0]


def test_the_focal_loss_has_the_appendix_s_alpha_and_gamma():
    matches = torch.tensor([0, -1, -2])  # an object, background, ignored
    outputs = {"cls_logits": torch.zeros(1, 3, 1)}
    loss = retinanet.FocalHead(4, 1, 1).compute_loss([{"labels": torch.tensor([0])}], outputs, [matches])
    assert loss.item() == pytest.approx((0.25 + 0.75) * 0.5**1.5 * np.log(2))


def test_perfect_detections_score_100(coco):
    data = retinanet.Coco(*coco, 64)
    answers = iter(data)

    class Oracle(torch.nn.Module):
        def forward(self, images):
            target = next(answers)[1]
            return [target | {"scores": torch.ones(len(target["labels"]))}]

    results = retinanet.detect(
        Oracle(), data, data.categories, SimpleNamespace(batch_size=3, workers=0), "cpu"
    )
    assert results[1]["bbox"] == pytest.approx([40, 20, 24, 36])
    assert retinanet.mean_average_precision(results, data) == pytest.approx(100)


def test_trains_validates_and_continues(coco, tmp_path, capsys):
    command = [*coco, "--out", str(tmp_path / "run"), "--val", *coco]
    command += ["--backbone=test_resnet", "--size=64", "--epochs=2", "--batch-size=4"]
    command += ["--micro-batch=2", "--workers=0"]
    retinanet.main(command)
    lines = capsys.readouterr().out.splitlines()
    first, second = (float(line.split()[-1]) for line in lines[:2])
    assert second < first and lines[-1].startswith("mAP")
    retinanet.main(command)
    assert "epoch" not in capsys.readouterr().out
    with pytest.raises(InputError, match="another magnitude"):
        retinanet.main([*command, "--magnitude", "0.6"])


def test_validation_must_number_its_categories_as_training_does(coco, tmp_path):
    other = tmp_path / "other.json"
    other.write_bytes(Path(coco[1]).read_bytes().replace(b'{"id": 3}', b'{"id": 3, "name": "cat"}'))
    with pytest.raises(InputError, match=r"category \(3, 'cat'\)"):
        retinanet.main([*coco, f"--out={tmp_path}", "--val", coco[0], str(other)])


def test_a_rotated_photograph_is_read_as_it_was_annotated(coco, tmp_path):
    data, exif = retinanet.Coco(*coco, 64), Image.Exif()
    upright, exif[0x0112] = data.picture(0), 6
    for stored in upright.transpose(Image.Transpose.ROTATE_90), upright:
        stored.save(tmp_path / "0.png", exif=exif)
        assert np.array_equal(data.picture(0), upright)


def test_bad_annotations_are_named(coco, tmp_path):
    Image.new("RGB", (50, 38)).save(tmp_path / "2.png")
    with pytest.raises(InputError, match="is 50x38, but was annotated at 100x76"):
        retinanet.Coco(*coco, 64)[2]
    (tmp_path / "2.png").unlink()
    with pytest.raises(InputError, match=r"lists 2\.png"):
        retinanet.Coco(*coco, 64)
    text = Path(coco[1]).read_text("utf-8-sig")
    Path(coco[1]).write_text(text.replace('"image_id": 11', '"image_id": "11"'))
    with pytest.raises(InputError, match="no key or id '11'"):
        retinanet.Coco(*coco, 64)
    Path(coco[1]).write_text('{"images": []}')
    with pytest.raises(InputError, match="not in COCO's format"):
        retinanet.Coco(*coco, 64)
