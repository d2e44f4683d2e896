"""Reading gin files and bindings, with errors that say what to mend."""

import codecs
import contextlib
import importlib.resources
import inspect
import pathlib
import re
import tokenize
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import gin

from sestet import agents
from sestet.utils.errors import SestetError, suggest

_INCLUDE = re.compile(r"""include\s+(['"])(.+?)\1\s*(#.*)?""")
_BINDING = re.compile(r"[\w./]+ = ")
# Outside strings: the first two choices swallow those whole.
_MACRO = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|%([\w./]+)""")
_OTHER_NAMES = ("Run", "Trainer", "envs.load")


def find_preset(agent: str, env: str) -> pathlib.Path | None:
    """The tuned settings that ship for an agent and an environment id, if any."""
    is_atari = env.startswith("ALE/") or "NoFrameskip-" in env
    name = f"{agent.lower()}_{'atari' if is_atari else env}.gin"
    folder = pathlib.Path(str(importlib.resources.files("sestet.training"))) / "presets"
    return next((path for path in folder.iterdir() if path.name == name), None)


def _read(path: pathlib.Path) -> str:
    """A file's text, however an editor has encoded it and ended its lines."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SestetError(
            f"Cannot read the gin file {path}: {error.strerror}."
        ) from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return re.sub(r"\r+\n?", "\n", text).replace("\xa0", " ").removesuffix("\x1a")


def parse_file(path: pathlib.Path, including: tuple[pathlib.Path, ...] = ()) -> None:
    """Applies a gin file. An `include` is sought beside it, then as it is written."""
    if path.resolve() in including:
        raise SestetError(f"The gin file {path} includes itself.")
    lines, start = _read(path).split("\n"), 0
    for end, line in enumerate([*lines, None]):
        include = line and _INCLUDE.fullmatch(line.strip())
        if include or line is None:
            # Blank lines in place of what went before keep the numbers in errors true.
            parse("\n" * start + "\n".join(lines[start:end]) + "\n", str(path))
            start = end + 1
        if include:
            beside = path.parent / include[2]
            found = beside if beside.exists() else pathlib.Path(include[2])
            parse_file(found, (*including, path.resolve()))


def parse(text: str, source: str) -> None:
    """Applies gin bindings; `source` is what an error calls them."""
    try:
        gin.parse_config(text)
    except (
        ValueError,
        SyntaxError,
        ImportError,
        OSError,
        tokenize.TokenError,
    ) as error:
        message = str(error)
        number = getattr(error, "lineno", None) or _first(r"line (\d+)", message)
        where = f"{source}, line {number}" if number and "\n" in text else source
        raise SestetError(f"{where}: {_explain(error)}") from None


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None


def _explain(error: Exception) -> str:
    message = str(getattr(error, "msg", None) or error).split("\n")[0]
    if name := _first(
        r"No configurable matching (?:reference )?'@?(?:.*/)?(.+?)(?:\(\))?'", message
    ):
        hint = suggest(name, [*agents.__all__, *_OTHER_NAMES])
        return f"gin knows nothing named {name!r}.{hint}"
    if match := re.search(r"'(.+?)' doesn't have a parameter named '(.+?)'", message):
        owner, name = match.groups()
        known = inspect.signature(gin.get_configurable(owner)).parameters
        hint = suggest(name, known) or f" It has: {', '.join(known)}."
        return f"{owner} has no setting {name!r}.{hint}"
    if re.search(r"'Trainer' has denylisted kwarg", message):
        return f"{message.rstrip('.')}. Use --seed, --run_dir and --workers for those."
    if isinstance(error, SyntaxError | tokenize.TokenError):
        message = message.partition(": <ast.")[0]
        return (
            f"{message.rstrip('.')}. Write Name.setting = value, with a Python literal "
            "(strings in plain quotes) or @Name() for the value."
        )
    return message


def bound(name: str) -> Any:
    """The value that gin has for a setting or a %macro, or None."""
    try:
        return gin.query_parameter(name)
    except ValueError:
        return None


def bindings(operative: bool = False) -> dict[str, str]:
    """The text of each value that gin holds, or of each that it has passed on."""
    describe = gin.operative_config_str if operative else gin.config_str
    lines = describe(max_line_length=10**6).split("\n")
    return dict(line.split(" = ", 1) for line in lines if _BINDING.match(line))


def record() -> str:
    """The operative settings, then any others, which another process may be using."""
    taken = bindings(operative=True)
    rest = "".join(f"{k} = {v}\n" for k, v in bindings().items() if k not in taken)
    text = gin.operative_config_str()
    return f"{text}\n# Other bindings\n{rest}" if rest else text


def warn_if_unused(given: dict[str, str]) -> None:
    """Names the `given` settings of Sestet's that nothing built so far has taken."""
    taken = bindings(operative=True).items()

    ours = {name.rpartition(".")[2] for name in (*agents.__all__, *_OTHER_NAMES)}

    def is_ours(name: str) -> bool:
        owner = name.rpartition("/")[2].rpartition(".")[0]
        return owner.rpartition(".")[2] in ours

    def is_taken(name: str, value: str) -> bool:
        # A binding also serves the scopes inside its own.
        scope, _, setting = name.rpartition("/")
        return any(
            other.startswith(scope)
            and (other.rpartition("/")[2], text) == (setting, value)
            for other, text in taken
        )

    unused = [
        name for name in given if is_ours(name) and not is_taken(name, given[name])
    ]
    if unused:
        warnings.warn(
            f"This run does not use {', '.join(sorted(unused))}.", stacklevel=2
        )


def require_sense(agent_class: type, seed_before: int | None) -> None:
    """Refuses bindings that gin takes, but that would be ignored or fail much later.

    Args:
        agent_class: The agent to be trained.
        seed_before: What its seed was bound to before the user's own settings.
    """
    agent = agent_class.__name__
    if bound(f"{agent}.seed") != seed_before:
        raise SestetError(f"{agent}.seed would have no effect. Use --seed.")
    values = bindings()
    used = {name for value in values.values() for name in _MACRO.findall(value)}
    for name in sorted(used - values.keys() - {""}):
        try:
            gin.query_parameter(name)  # A constant, which Python code has defined.
        except ValueError:
            raise SestetError(f"%{name} has no value. Add {name} = VALUE.") from None
    for name, value in values.items():
        if name not in used and name in inspect.signature(agent_class).parameters:
            raise SestetError(
                f"{name} = {value} sets nothing. Did you mean '{agent}.{name}'?"
            )
        if re.fullmatch(r"@(.*/)?(LinearSchedule|\w+Settings|KLBounds)", value):
            raise SestetError(f"{name} = {value} needs its parentheses: {value}().")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Around calls of configurables: reports bindings that do not fit them briefly."""
    try:
        yield
    except (TypeError, ValueError) as error:
        first, _, rest = str(error).partition("\n")
        if isinstance(error, SestetError) or "In call to configurable" not in rest:
            raise
        # From deeper than gin's own call, it may be a fault in the user's code.
        innermost = traceback.extract_tb(error.__traceback__)[-1]
        if pathlib.Path(innermost.filename).parent != pathlib.Path(gin.__file__).parent:
            first = f"{innermost.filename}, line {innermost.lineno}: {first}"
        raise SestetError(f"{first.rstrip('.')}. Check the gin settings.") from error
