"""Installs each top-level source folder under the `sestet` namespace."""

import setuptools

FOLDERS = ("agents", "cli", "envs", "networks", "ops", "testing", "training", "utils")

setuptools.setup(
    packages=[f"sestet.{folder}" for folder in FOLDERS],
    package_dir={f"sestet.{folder}": folder for folder in FOLDERS},
    package_data={"": ["py.typed"], "sestet.training": ["presets/*.gin"]},
    # The default folder, "build", is the file BUILD where names ignore case.
    options={"build": {"build_base": ".build"}},
)
