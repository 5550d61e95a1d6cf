"""The metadata is in pyproject.toml. This file installs the recipes inside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["sra_ffcv*"]), "sra_ffcv.pipelines", "sra_ffcv.pipelines.variants"],
    package_dir={"sra_ffcv.pipelines": "pipelines"},
    package_data={"": ["*.yaml", "*.html", "py.typed"]},
)
