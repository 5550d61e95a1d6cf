"""preview, doctor, --help, and the examples that use our operations in other people's pipelines."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from PIL import Image

from sra_ffcv import InputError, apply_operators
from sra_ffcv.cli import COMMANDS, main
from sra_ffcv.errors import require
from sra_ffcv.preview import batches, grid

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_help_loads_nothing_heavy():
    code = (
        "import contextlib, sys; from sra_ffcv.cli import COMMANDS, main\n"
        "for command in ['-h', *COMMANDS]:\n"
        "    with contextlib.suppress(SystemExit): main([command, '--help'])\n"
        "print({'torch', 'ffcv', 'numba'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.count("usage: ") == len(COMMANDS) + 1
    assert output.endswith("set()\n")


@pytest.mark.parametrize("command", ["train", "sweep", "learn-weights"])
def test_a_wrong_data_folder_is_refused_before_the_slow_imports(command, tmp_path):
    flags = [command, "demo", "--data=nowhere", "--out=run"]
    launch = [sys.executable, "-X", "importtime", "-m", "sra_ffcv", *flags]
    errors = subprocess.run(launch, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "nowhere/train.beton does not exist" in errors and not re.search(
        r"\| +(torch|ffcv)$", errors, re.M
    )


def test_a_missing_extra_gives_the_command_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        require("pyarrow", "parquet")


def test_preview_of_a_picture(tmp_path):
    image, out = oracle.picture(0, 96, 96), tmp_path / "new" / "grid.png"
    Image.fromarray(image).save(tmp_path / "picture.png")
    command = ["preview", str(tmp_path / "picture.png"), "--out", str(out), "--operators", "[Invert, Rotate]"]
    main([*command, "--ranges", "wide", "--magnitudes", "0", "-0.5"])
    last = np.asarray(Image.open(out))[-96 - grid.GAP : -grid.GAP, -96 - grid.GAP : -grid.GAP]
    assert np.array_equal(last, apply_operators(image[None], [[4]], [[-0.5]], ranges="wide")[0])
    with pytest.raises(SystemExit, match="--overwrite"):
        main(command)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo"], "needs --data"),
        ([__file__], "not an image"),
        ([__file__, "--out", "grid"], ".png"),
        ([__file__, "--epochs", "3"], "applies to a recipe"),
    ],
)
def test_preview_names_mistakes(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["preview", *arguments])


def test_preview_of_a_recipe_and_of_its_run(two_colours, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(batches, "draw_grid", lambda rows: drawn.append(rows) or grid.draw_grid(rows))
    recipe = ["demo", "--data", str(two_colours), "--threads", "1", "--resolution", "32"]
    main(["preview", *recipe, "--variant", "basic", "--out", str(tmp_path / "recipe.png")])
    for cell in (cell for row in drawn[0] for cell in row.cells):
        assert cell.caption == ["red", "", "<b>blue"][cell.pixels.mean((0, 1)).argmax()]
    main(["train", *recipe, "--epochs", "1", "--out", str(tmp_path / "run")])
    main(["preview", str(tmp_path / "run"), "--out", str(tmp_path / "run.jpg")])
    scored = [(row.title, all("score" in cell.caption for cell in row.cells)) for row in drawn[1]]
    assert scored == [("explore", False)] * 2 + [("refine", True)] * 2


def test_doctor_passes_here(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["doctor"])
    assert ended.value.code == 0
    assert len(re.findall("^(ok|note) ", capsys.readouterr().out, re.MULTILINE)) == 8


def test_doctor_prints_cures(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "NUMBA_THREADING_LAYER": "workqueue"}
    command = [sys.executable, "-m", "sra_ffcv", "doctor"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search("FAIL system libraries: .*libGL.*\n.*apt-get install .*libgl1", result.stdout)
    assert "NUMBA_THREADING_LAYER=omp" in result.stdout


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_stock_ffcv_example_learns(two_colours, monkeypatch, capsys):
    run_example("stock_ffcv_cifar.py", monkeypatch, two_colours, "--epochs", 4)
    assert float(capsys.readouterr().out.split()[-1]) > 90


@pytest.mark.filterwarnings("ignore")
def test_the_data_loader_example(pictures, tmp_path, monkeypatch, capsys):
    for number, image in enumerate(pictures[:40]):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(number % 2) / f"{number}.jpg")
    run_example("data_loader.py", monkeypatch, tmp_path)
    assert capsys.readouterr().out.startswith("40 images")
