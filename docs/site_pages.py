"""MkDocs hooks for the pages that are not in docs/: README, API and linked source."""

import ast
import atexit
import pathlib
import re
import shutil
import tempfile
from typing import Any

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).resolve().parent.parent
_FOLDERS = [marker.parent for marker in sorted(ROOT.glob("*/py.typed"))]
_OUTWARD = re.compile(r"\]\(\.\./([^)]+)\)")


@event_priority(100)
def on_config(config: Any) -> None:
    """mkdocstrings reads the source, and does not follow setup.py's mapping of it."""
    links = pathlib.Path(tempfile.mkdtemp(), "sestet")
    atexit.register(shutil.rmtree, links.parent)
    links.mkdir()
    for folder in _FOLDERS:
        (links / folder.name).symlink_to(folder)
    handlers = config.plugins["mkdocstrings"].config["handlers"]
    handlers["python"]["paths"] = [str(links.parent)]


def _public_names(folder: pathlib.Path) -> list[str]:
    found = re.search(
        r"^__all__ = (.*?\])", (folder / "__init__.py").read_text(), re.M | re.S
    )
    return ast.literal_eval(found[1]) if found else []


def _source_page(path: pathlib.Path) -> str:
    paths = (
        sorted(filter(pathlib.Path.is_file, path.iterdir()))
        if path.is_dir()
        else [path]
    )
    return "\n".join(
        f"# {x.relative_to(ROOT)}\n\n````{x.suffix[1:]}\n{x.read_text()}````\n"
        for x in paths
    )


def on_files(files: Files, config: Any) -> Files:
    readme = (ROOT / "README.md").read_text()
    readme = re.sub(r"\]\((?!https?:|#)", "](../", readme).replace("](../docs/", "](")
    pages = {"index.md": readme}
    for text in (readme, *(x.content_string for x in files.documentation_pages())):
        for target in _OUTWARD.findall(text):
            if (ROOT / target).exists():  # Or the link stays broken, and is reported.
                pages[f"source/{target}.md"] = _source_page(ROOT / target)
    for folder in _FOLDERS:
        if names := _public_names(folder):
            package = f"sestet.{folder.name}"
            entries = [f"::: {package}.{name}" for name in names]
            pages[f"api/{folder.name}.md"] = "\n\n".join([f"# {package}", *entries])
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    is_source = page.file.src_uri.startswith("source/")
    return markdown if is_source else _OUTWARD.sub(r"](source/\1.md)", markdown)
