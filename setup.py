"""Installs each top-level source folder under the `sestet` namespace."""

import setuptools

FOLDERS = ("agents", "cli", "envs", "networks", "ops", "testing", "training", "utils")

setuptools.setup(
    packages=[f"sestet.{folder}" for folder in FOLDERS],
    package_dir={f"sestet.{folder}": folder for folder in FOLDERS},
    package_data={"": ["py.typed"], "sestet.training": ["presets/*.gin"]},
)
