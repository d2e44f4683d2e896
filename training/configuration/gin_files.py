"""Passing files and bindings to gin, with errors that say what to fix."""

import contextlib
import inspect
import pathlib
import re
import tempfile
import tokenize
from collections.abc import Iterator, Sequence
from typing import Any

import gin
from gin import config_parser

from sestet import agents
from sestet.training.configuration import bindings
from sestet.utils.errors import SestetError, suggest

_OTHER_NAMES = ("RND", "Run", "Table", "Trainer", "envs.load")
_FAULTS = (
    AttributeError,
    ImportError,
    KeyError,
    NameError,
    OSError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
)


def _read(path: pathlib.Path) -> str:
    try:
        # Settings that were copied from a web page may have no-break spaces.
        return path.read_text("utf-8-sig").replace("\xa0", " ")
    except OSError as error:
        raise SestetError(
            f"Cannot read the gin file {path}: {error.strerror}."
        ) from None
    except UnicodeDecodeError:
        raise SestetError(
            f"The gin file {path} is not UTF-8. Save it as UTF-8."
        ) from None


def parse(text: str, source: str) -> None:
    """Applies bindings; `source` is what an error calls them."""
    with _explained(source, numbered="\n" in text):
        bindings.statements(text)
        gin.parse_config(text)


def parse_file(path: pathlib.Path) -> None:
    """Applies a file. An `include` is looked up beside it, then on gin's paths."""
    with tempfile.TemporaryDirectory() as scratch:
        originals: dict[str, pathlib.Path] = {}
        found = path.exists()
        name = _stage(path, pathlib.Path(scratch), originals) if found else str(path)
        with _explained(str(path), originals):
            gin.parse_config_file(name)


def values_in(text: str, source: str) -> dict[str, Any]:
    """The values in a text of bindings, without applying them."""
    with _explained(source, numbered="\n" in text):
        return bindings.values(text)


def values_in_file(path: pathlib.Path) -> dict[str, Any]:
    return values_in(_read(path) + "\n", str(path))


def parse_all(paths: Sequence[str], gin_params: Sequence[str]) -> None:
    """Applies files in order, and then bindings."""
    for path in paths:
        parse_file(pathlib.Path(path))
    for binding in gin_params:
        parse(binding, f"--gin_param {binding!r}")


def _stage(
    path: pathlib.Path,
    scratch: pathlib.Path,
    originals: dict[str, pathlib.Path],
    including: tuple[pathlib.Path, ...] = (),
) -> str:
    """Copies a file and its includes to `scratch`, in an encoding that gin reads."""
    if path.resolve() in including:
        raise SestetError(f"The gin file {path} includes itself.")
    copy, text = scratch / f"{len(originals)}.gin", _read(path) + "\n"
    originals[str(copy)], lines = path, text.split("\n")
    with _explained(str(path)):
        statements = bindings.statements(text)
    for statement in statements:
        if isinstance(statement, config_parser.IncludeStatement):
            places = path.parent / statement.filename, pathlib.Path(statement.filename)
            if found := next(filter(pathlib.Path.is_file, places), None):
                name = _stage(found, scratch, originals, (*including, path.resolve()))
                row = statement.location.line_num - 1
                indent = lines[row].partition("include")[0]
                lines[row] = f"{indent}include {name!r}"
    # gin opens it in the locale's encoding.
    copy.write_text("\n".join(lines), "locale", "backslashreplace")
    return str(copy)


@contextlib.contextmanager
def _explained(
    source: str, originals: dict[str, pathlib.Path] | None = None, numbered: bool = True
) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        # gin appends a location for each file in the chain of includes.
        place = re.search(
            r'\n  In (?:file "(.+)",|bindings string) line (\d+)', str(error)
        )
        file, number = place.groups() if place else (None, None)
        if isinstance(error, SyntaxError):
            file, number = error.filename, error.lineno
        where = (originals or {}).get(file or "", file or source)
        line = f", line {number}" if number and numbered else ""
        raise SestetError(f"{where}{line}: {_explain(error)}") from None


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None


def _explain(error: Exception) -> str:
    whole = str(getattr(error, "msg", None) or error)
    message = whole.split("\n")[0]
    if isinstance(error, RecursionError) or "too many nested" in message:
        return "A value is nested too deeply, or a file includes itself."
    if matches := _first(r"Ambiguous selector .*? matches \[(.*?)\]", message):
        names = re.findall(r"[\w.]+", matches)
        return (
            f"gin knows several things named {names[0].rpartition('.')[2]!r}. Write "
            f"the whole name of the one you mean: {' or '.join(sorted(names))}."
        )
    if name := _first(r"Unable to open file: (.+?)\. Searched", message):
        return f"Cannot read the gin file {name}: it is in no folder that gin searches."
    if name := _first(
        r"No configurable matching (?:reference )?'@?(?:.*/)?(.+?)(?:\(\))?'", message
    ):
        hint = suggest(name, [*agents.__all__, *_OTHER_NAMES])
        return f"gin knows nothing named {name!r}.{hint}"
    if match := re.search(r"'(.+?)' doesn't have a parameter named '(.+?)'", message):
        owner, name = match.groups()
        # The name may come from an import.
        with contextlib.suppress(KeyError, ValueError):
            known = inspect.signature(gin.get_configurable(owner)).parameters
            hint = suggest(name, known) or f" It has: {', '.join(known)}."
            return f"{owner} has no setting {name!r}.{hint}"
    if re.search(r"Trainer' has denylisted kwarg", message):
        return f"{message.rstrip('.')}. Use --seed, --run_dir and --workers for those."
    if word := _first(r"Failed to parse token '(\w+)'", whole):
        literals = {"true": "True", "false": "False", "none": "None", "null": "None"}
        if literal := literals.get(word.lower()):
            return f"Write {literal}, not {word}."
        message = f"{word} is not a value"
    if isinstance(error, SyntaxError | tokenize.TokenError):
        return (
            f"{message.rstrip('.')}. Write Name.setting = value, with a Python literal "
            "(strings in plain quotes) or @Name() for the value."
        )
    return message
