"""What a run directory may make Sestet import and call.

A run names code: its environment and wrappers in run.json, and modules and references
in config.gin. Each run that a user trains is signed with that user's key, and may name
anything. Any other run may name only environments, wrappers and networks, in Sestet, in
a few known packages, or in the user's own project.
"""

import contextlib
import functools
import glob
import hashlib
import hmac
import importlib.util
import json
import os
import pathlib
import re
import secrets
import sys
import sysconfig
import tempfile
import tokenize
from collections.abc import Iterator
from typing import Any, NoReturn

import gin
import gymnasium
import sonnet as snt
import tensorflow as tf
from gin import config_parser

from sestet.envs.adapters import pettingzoo
from sestet.envs.graph import GraphEnvironment
from sestet.envs.loading import lookup, wrappers
from sestet.envs.wrappers.base import GraphWrapper
from sestet.training.configuration import bindings
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError

# Importing these only registers environments, or defines wrappers and networks.
_HARMLESS = re.compile(
    r"(ale_py|gymnasium(_robotics)?|keras|minigrid|shimmy|sonnet|tf_keras)(\.wrappers)?"
)


def _key() -> bytes | None:
    """The user's key, made at first use. None if the home folder cannot hold one."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = pathlib.Path(state, "sestet", "key")
    try:
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as fresh:
                fresh.write(secrets.token_bytes(32))
                # Unlike a rename, a link never overwrites a key that another process
                # has just made.
                with contextlib.suppress(FileExistsError):
                    os.link(fresh.name, path)
        return path.read_bytes() or None
    except OSError:
        return None


def signature(record: dict[str, Any], config: str) -> str | None:
    """A fingerprint of the user's key, then an HMAC of all code that a run names."""
    if (key := _key()) is None:
        return None
    named = [
        record["experiment"].get(x) for x in ("environment", "environment_options")
    ]
    digest = hmac.new(key, json.dumps([*named, config]).encode(), "sha256")
    return f"{hashlib.sha256(key).hexdigest()[:8]}-{digest.hexdigest()}"


def trust(run_dir: files.PathLike) -> None:
    """Signs someone else's run as your own, so that it may import and call any code.

    Read its run.json and config.gin first.
    """
    run = RunDirectory(run_dir)
    run.read()  # Rejects a folder that is not a run, before a lock is created in it.
    with files.locked(run.path):
        record, config = run.read(), run.config()
        if not (signed := signature(record, config)):
            raise SestetError(
                "Cannot keep a key in ~/.local/state/sestet. Make it writable, or set "
                "XDG_STATE_HOME to a folder that is."
            )
        run.write(record | {"signature": signed}, config)


class Inspection:
    """Rejects code that a run may not name, checking each module before import."""

    def __init__(self, run: RunDirectory) -> None:
        self._run, self._config = run, run.config()
        record = run.read()
        own, found = signature(record, self._config), str(record.get("signature"))
        self._is_own = own == found
        self._was_edited = own is not None and found.startswith(own[:9])

    def _refuse(self, what: Any) -> NoReturn:
        why = "was edited" if self._was_edited else "is not signed as yours"
        raise SestetError(
            f"{self._run.path} {why}, so it may not run the code {what!r:.80}. If you "
            "trust its run.json and config.gin, allow that with `sestet trust DIR`."
        )

    def _is_project_code(self, module: str) -> bool:
        """Whether a module is the user's: neither installed nor part of the run."""
        top, *inner = module.split(".")
        if self._was_edited or top == "sestet" or top in sys.stdlib_module_names:
            return False
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return top == "__main__"
        if spec is None:
            return False
        places = [pathlib.Path(spec.origin or "/")]
        if spec.submodule_search_locations:
            # A namespace package has several folders. Only those with the module count.
            places = [
                pathlib.Path(x)
                for x in spec.submodule_search_locations
                if not inner or any(pathlib.Path(x).glob(f"{glob.escape(inner[0])}*"))
            ]
        kinds = "stdlib", "purelib", "platlib"
        installed = [pathlib.Path(sysconfig.get_path(x)) for x in kinds]
        run = self._run.path.resolve()
        return bool(places) and not any(
            {"site-packages", "dist-packages"} & set(path.parts)
            or any(map(path.is_relative_to, [*installed, run]))
            or run.is_relative_to(path)
            for path in map(pathlib.Path.resolve, places)
        )

    def _import(self, module: str, name: str) -> Any:
        lookup.add_current_folder()
        if not (
            module in sys.modules
            or _HARMLESS.fullmatch(module)
            or self._is_project_code(module)
        ):
            self._refuse(name)
        return lookup.import_module(module, name)

    def _is_allowed(self, value: Any, *kinds: type) -> bool:
        """Whether it is of one of these classes, or defined in the user's project."""
        if isinstance(value, kinds) or (
            isinstance(value, type) and issubclass(value, kinds)
        ):
            return True
        value = value.func if isinstance(value, functools.partial) else value
        return self._is_project_code(bindings.identity(value)[0] or "builtins")

    def check_environment(self, name: str) -> None:
        """Checks a name as `envs.load` takes it."""
        module, _, key = name.rpartition(":")
        if module == "pettingzoo":
            harmless = pettingzoo.is_published(key) or self._is_project_code(key)
            if not (self._is_own or harmless):
                self._refuse(name)
        elif not self._is_own and module not in ("", "brax", "gymnax", "pgx"):
            found = _attribute(self._import(module, name), key)
            kinds = GraphEnvironment, gymnasium.Env
            # None means that `key` is a registered id.
            if not (found is None or self._is_allowed(found, *kinds)):
                self._refuse(name)

    def check_options(self, options: dict[str, Any]) -> None:
        """Checks the keyword arguments of `envs.load`."""
        if self._is_own:
            return
        # Gymnasium's adapters for older environments take another's name as "env_id".
        for name in _strings(options.get("env_id")):
            self.check_environment(name)
        for text in _strings(options.get("wrappers")):
            module, key = wrappers.split(text)
            found = _attribute(self._import(module, text), key)
            writes_files = found is gymnasium.wrappers.RecordVideo
            kinds = gymnasium.Wrapper, GraphWrapper
            if writes_files or not self._is_allowed(found, *kinds):
                self._refuse(text)

    def checked_config(self) -> str:
        """The text of config.gin, once it is known to be safe for gin to apply."""
        text = bindings.qualified(self._config)
        if self._is_own:
            return text
        try:
            statements = bindings.statements(text)
        except (RecursionError, SyntaxError, tokenize.TokenError) as error:
            raise SestetError(f"{self._run.config_path} is not a gin file.") from error
        imported: dict[str, Any] = {}
        for statement in statements:
            if isinstance(statement, config_parser.IncludeStatement):
                self._refuse(f"include {statement.filename}")
            elif isinstance(statement, config_parser.ImportStatement):
                imported[statement.bound_name()] = self._imported_by(statement)
            elif isinstance(statement, config_parser.BindingStatement):
                self._check_binding(statement.arg_name, statement.value, imported)
        return text

    def _imported_by(self, statement: Any) -> Any:
        if statement.module == "__gin__.dynamic_registration":
            return None
        module = self._import(statement.module, f"import {statement.module}")
        is_plain = not (statement.is_from or statement.alias)
        return sys.modules[statement.bound_name()] if is_plain else module

    def _check_binding(
        self, setting: str, value: Any, imported: dict[str, Any]
    ) -> None:
        self.check_options({setting: value})
        for reference in bindings.references(value):
            if setting in ("env_id", "wrappers") and reference.called:
                self._refuse(reference)  # Its value is not known until it is called.
            # Without dynamic registration, only configurables can be referred to.
            name = reference.name.rpartition("/")[2]
            if "dynamic_registration" in imported and not reference.is_macro:
                first, _, rest = name.partition(".")
                found = _attribute(imported.get(first), rest)
                if not (name == "gin.singleton" or self._is_part_of_an_agent(found)):
                    self._refuse(reference)

    def _is_part_of_an_agent(self, value: Any) -> bool:
        """Whether it is a network, an optimiser, an activation or a setting's class."""
        kinds = [tf.Module, snt.initializers.Initializer]
        for keras in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
            kinds += [keras.layers.Layer, keras.optimizers.Optimizer]
        name = getattr(value, "__name__", "")
        is_math = name and any(
            getattr(x, name, None) is value for x in (tf.nn, tf.math)
        )
        is_ours = bindings.identity(value)[0].startswith("sestet.")
        return bool(
            is_math
            or (is_ours and _is_configurable(value))
            or self._is_allowed(value, *kinds)
        )


def _attribute(module: Any, path: str) -> Any:
    return functools.reduce(
        lambda x, key: getattr(x, key, None), path.split("."), module
    )


def _is_configurable(value: Any) -> bool:
    try:
        return gin.get_configurable(value) is not None
    except ValueError:
        return False


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _strings(part)
