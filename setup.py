"""Installs each top-level source folder under the `sestet` namespace."""

import pathlib

import setuptools

ROOT = pathlib.Path(__file__).parent
FOLDERS = [marker.parent for marker in sorted(ROOT.glob("*/py.typed"))]
PACKAGES = [
    ".".join(["sestet", *init.parent.relative_to(ROOT).parts])
    for folder in FOLDERS
    for init in sorted(folder.rglob("__init__.py"))
]

setuptools.setup(
    packages=PACKAGES,
    package_dir={f"sestet.{folder.name}": folder.name for folder in FOLDERS},
    package_data={"": ["py.typed"], "sestet.training": ["presets/*.gin"]},
    # The default folder, "build", is the file BUILD where names ignore case.
    options={"build": {"build_base": ".build"}},
)
