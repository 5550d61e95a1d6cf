import base64
import io
import json
import shutil
import statistics
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image

from sra_ffcv.beton.reader import Beton
from sra_ffcv.beton.writer import write_beton
from sra_ffcv.cli import main
from sra_ffcv.policy.buffer import MISBuffer
from sra_ffcv.policy.policy import Policy
from sra_ffcv.policy.score import magnitude_score
from sra_ffcv.training.data import open_data
from sra_ffcv.training.loop import train
from sra_ffcv.training.models import load_model
from sra_ffcv.training.pixels import Pixels
from sra_ffcv.training.recipe_files import load_recipe
from sra_ffcv.training.report import charts
from sra_ffcv.training.report.details import hardest_samples
from sra_ffcv.training.report.features import Viewer, chosen_samples, embed
from sra_ffcv.training.report.groups import differing_keys, find_groups
from sra_ffcv.training.run_folder import RunFolder

CLASSES = ['<script>alert("dark")</script>', "$\\frac{$ 猫 & {{ 1 + 1 }}"]
FILE_NAME = '"><img src=x onerror=alert(1)>\u202e\udcff.png'
SRA = "<i>sra"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []

    def pictures(self, start):
        return [found["src"] for tag, found in self.tags if tag == "img" and found["alt"].startswith(start)]


@pytest.fixture(scope="module")
def data(shades, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("named"), Beton(shades / "train.beton")
    samples = [(source.image(index), label) for index, label in enumerate(source.labels)]
    write_beton(folder / "train.beton", samples, classes=CLASSES, progress=False)
    sidecar = json.loads((folder / "train.json").read_text())
    sidecar["names"][7] = FILE_NAME
    (folder / "train.json").write_text(json.dumps(sidecar))
    return folder


@pytest.fixture(scope="module")
def runs(quick, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in 0, 1:
        train(load_recipe(quick, seed=seed, epochs=6, holdout=0.05), data, folder / SRA / f"seed-{seed}")
    train(load_recipe(quick, variant="basic", holdout=0.05), data, folder / "basic")
    return folder


@pytest.fixture
def copied(runs, tmp_path):
    return shutil.copytree(runs, tmp_path / "runs", ignore=shutil.ignore_patterns("report.html"))


@pytest.fixture(scope="module")
def page(runs):
    main(["report", str(runs), "--features=20", "--hardest=5"])
    return Page(runs / "report.html")


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(charts, "_drawn", lambda _: "data:,")


def test_the_page_has_every_figure_and_needs_no_other_file(page):
    for caption in "Training loss", "Validation loss", "The mean score", "Distribution", "Dots are":
        (picture,) = page.pictures(caption)
        assert np.asarray(decoded(picture)).std() > 5
    addresses = [found[key] for _, found in page.tags for key in ("src", "href") if key in found]
    assert all(address.startswith("data:image/") for address in addresses)


def test_runs_are_compared_over_seeds(page, runs):
    losses = [RunFolder(runs / SRA / f"seed-{seed}").metrics()[-1]["val_loss"] for seed in (0, 1)]
    row = page.texts[page.texts.index(SRA) :]
    assert row[1] == "2" and row[4] == f"{statistics.mean(losses):.3f} ± {statistics.stdev(losses):.3f}"
    assert row[6] == "4 held-out training images" and row[7:9] == ["basic", "1"]


def decoded(address):
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))


def test_the_wrong_label_is_the_hardest_sample_and_names_stay_text(page, data):
    first = page.texts[page.texts.index("The hardest training images") + 2 :][:4]
    assert first[:2] == [CLASSES[0], f"taken for {CLASSES[1]}"]
    assert first[3] == '"><img src=x onerror=alert(1)>\\u202e\\udcff.png'
    assert np.array_equal(decoded(page.pictures(CLASSES[0])[0]), Beton(data / "train.beton").image(7))
    assert not [tag for tag, found in page.tags if tag in ("script", "i") or "onerror" in found]


def test_an_image_scored_only_early_does_not_pass_for_hard(tmp_path):
    np.savez(tmp_path / "scores.npz", mean=[0.1, 0.5, 0.3, np.nan, 0.9], count=[1, 4, 5, 0, 4])
    assert [sample.index for sample in hardest_samples([RunFolder(tmp_path)], 9)] == [2, 1, 4]


def test_features_are_the_model_s_and_the_copies_follow_its_scores(runs, data):
    run = RunFolder(runs / SRA / "seed-0")
    opened, model = open_data(run.recipe(), data), load_model(run)
    indices = chosen_samples(opened, 20)
    assert len(indices) == 20 and np.isin(indices, opened.train_indices).all()
    assert abs(opened.train.labels[indices].sum() - 10) <= 1
    scores = MISBuffer(80)
    original, augmented = Viewer(run, opened).features(indices, Policy(1, scores, ["Solarize"]))
    pixels = Pixels(run.recipe(), model, opened.train)
    images = np.stack([opened.train.image(index) for index in indices])
    with torch.no_grad():
        expected = magnitude_score(model(pixels.normalised(images)), opened.train.labels[indices]).numpy()
        np.testing.assert_allclose(scores[indices], expected, atol=1e-3)
        solarized = np.where(images >= 256 * (1 - scores[indices])[:, None, None, None], 255 - images, images)
        for found, shown in (original, images), (augmented, solarized):
            features = model.forward_features(pixels.normalised(shown)).mean((2, 3))
            np.testing.assert_allclose(found, features, atol=1e-2)


def test_the_embedding_keeps_each_copy_beside_its_cluster():
    random = np.random.default_rng(0)
    centres = np.repeat(random.normal(size=(2, 100)) * 9, 10, axis=0)
    original, augmented = embed(*(centres + random.normal(size=(20, 100)) for _ in range(2)))
    nearest = np.linalg.norm(augmented[:, None] - original, axis=2).argmin(1)
    assert (nearest // 10 == np.arange(20) // 10).all()


def test_groups_are_by_settings_and_a_repeated_seed_is_no_new_sample(copied, tmp_path):
    shutil.copytree(copied / SRA / "seed-0", copied / "repeat")
    (copied / "loop").symlink_to(copied)
    groups = find_groups([copied, copied / "basic"])
    assert {group.name: sorted(group.runs) for group in groups} == {SRA: [0, 1], "repeat": [0], "basic": [0]}
    assert {"phases", "depth", "epochs"} <= set(differing_keys(groups)) and "seed" not in differing_keys(
        groups
    )


def test_an_unfinished_run_is_drawn_but_not_averaged(copied, no_charts):
    metrics = copied / SRA / "seed-1/metrics.jsonl"
    metrics.write_text(metrics.read_text().splitlines()[0])
    (copied / "basic/metrics.jsonl").unlink()
    assert find_groups([copied / SRA])[0].curves("val_loss").count(0).tolist() == [2, 1, 1, 1, 1, 1]
    main(["report", str(copied), "--details=0"])
    texts = Page(copied / "report.html").texts
    assert {"1 of 2", "1 of 6", "0 of 1"} <= set(texts) and "±" not in texts[texts.index(SRA) + 2]
    main(["report", str(copied / "basic")])
    assert "No run has finished an epoch yet." in Page(copied / "basic/report.html").texts


def test_moved_data_other_data_and_missing_weights(copied, data, shades, no_charts, capsys):
    run = copied / SRA / "seed-0"
    info = run / "run.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"data": str(copied / "gone")}))
    for path in run.glob("*.pt"):
        path.unlink()
    for flags, note, pictures in (
        ([], "has no train.beton", 0),
        ([f"--data={shades}"], "holds other data", 0),
        ([f"--data={data}"], "Predictions and features are left out", 3),
    ):
        main(["report", str(run), "--hardest=3", *flags])
        page = Page(run / "report.html")
        assert note in capsys.readouterr().err and any(note in text for text in page.texts)
        assert len(page.pictures(tuple(CLASSES))) == pictures


def test_mistakes_are_named_and_no_other_file_is_replaced(runs, tmp_path):
    for arguments, message in (
        ([tmp_path / "absent"], "does not exist"),
        ([tmp_path], "holds no run"),
        ([runs, f"--out={runs / 'basic/model.pt'}"], "is not a report"),
        ([runs, f"--data={tmp_path}"], "no train.beton"),
        ([runs, "--hardest=-1"], "at least 0"),
    ):
        with pytest.raises(SystemExit, match=message):
            main(["report", *map(str, arguments)])
