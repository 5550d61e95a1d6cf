"""A script in a clone imports the clone's package, whatever is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_script_uses_its_clones_recipes(tmp_path):
    for folder in "sra_ffcv", "pipelines":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    script = shutil.copy(ROOT / "train_imagenet.py", tmp_path)
    (tmp_path / "pipelines/demo.yaml").rename(tmp_path / "pipelines/only-here.yaml")
    assert "only-here" in subprocess.check_output([sys.executable, script, "--list"], text=True, timeout=60)
