"""Takes a user's function in any of its forms, and makes it ready to call in any process."""

import ast
import importlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiinfra_data.errors import UsageError, one_line

_FORMS = "Give FILE.py:NAME or MODULE:NAME, where NAME is a function or a class."


@dataclass(frozen=True)
class NamedFunction:
    """Stands for `FILE.py:NAME` or `MODULE:NAME`. Only the workers run that code, which may load a model."""

    module: str
    name: str
    text: bytes | None = None
    """Holds a file's code, so that no other machine needs the file. It is None for a module."""

    @classmethod
    def parse(cls, given: str) -> "NamedFunction":
        module, _, name = given.rpartition(":")
        if not (module and name.isidentifier()):
            raise UsageError(f"--map takes the name of a function, and {given!r} is none.", _FORMS)
        if not module.endswith(".py"):
            return cls(module, name)
        try:
            path = Path(module).expanduser().absolute()
            text = path.read_bytes()
            ast.parse(text, module)
        except (OSError, SyntaxError, ValueError) as error:
            raise UsageError(
                f"Cannot read {one_line(module)} for --map: {error}.", "Mend that, and try again."
            ) from None
        return cls(str(path), name, text)

    def find(self) -> Any:
        if self.text is None:
            _make_importable(os.getcwd())
            return getattr(importlib.import_module(self.module), self.name)
        _make_importable(os.path.dirname(self.module))
        module = types.ModuleType(f"aiinfra_map_{Path(self.module).stem}")
        module.__file__ = self.module
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        exec(compile(self.text, self.module, "exec"), vars(module))
        return getattr(module, self.name)


def as_function(given: Any) -> Any:
    """Checks the argument `map`, before any source is read."""
    if isinstance(given, str):
        return NamedFunction.parse(given)
    if not callable(given):
        raise UsageError(f"--map is {given!r:.60}, which cannot be called.", _FORMS)
    return given


def name_of(function: Any) -> str:
    if isinstance(function, NamedFunction):
        return function.name
    inner = getattr(function, "func", function)  # A partial has no name of its own.
    return str(getattr(inner, "__name__", type(inner).__name__))


def ready_to_call(function: Any) -> Callable[[Any], Any]:
    """A class is called here, once, and its object is what gets the samples."""
    found = function.find() if isinstance(function, NamedFunction) else function
    ready = found() if inspect.isclass(found) else found
    if not callable(ready):
        raise TypeError(f"a {type(ready).__name__} cannot be called")
    return ready  # type: ignore[no-any-return]


def describe_error(error: BaseException) -> str:
    """Gives the error with the line of the user's code that led to it, since no traceback is shown."""
    ours = str(Path(__file__).parents[2])
    frames = (each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(ours))
    frame = next((each for each in frames if "importlib" not in each.filename), None)
    place = f" (line {frame.lineno} of {os.path.basename(frame.filename)})" if frame else ""
    return one_line(f"{type(error).__name__}: {error}".removesuffix(": ")[:500] + place)


def _make_importable(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
