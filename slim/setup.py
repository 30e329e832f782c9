"""Package ../fastai_lp, with the short list of requirements in ../settings.ini."""

import re
from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

root = Path(__file__).resolve().parent.parent
parser = ConfigParser()
parser.read(root / "settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    version=re.findall('__version__ = "(.*)"', (root / "fastai_lp/__init__.py").read_text(encoding="utf-8"))[0],
    packages=find_packages(root, include=["fastai_lp*"]),
    package_dir={"fastai_lp": "../fastai_lp"},
    package_data={"fastai_lp": ["py.typed", "data/*.csv", "labeling/page/*"]},  # as in full, which may replace it
    install_requires=[*settings["runtime"].split(), settings["onnx_runtime"]],
    extras_require={
        key.removesuffix("_requirements"): settings[key].split()
        for key in ("workbooks", "drift", "delta_requirements", "ray_requirements")
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
)
