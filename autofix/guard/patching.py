"""Replace a library's functions, now or as soon as it is imported."""

from __future__ import annotations

import functools
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if sys.modules.get(name) is not None:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original and then the call's arguments. What is missing is passed over."""
    original = getattr(owner, name, None)
    if original is None:
        return
    if isinstance(owner, type) or isinstance(original, types.FunctionType):
        call = functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        setattr(owner, name, call)
    else:
        setattr(owner, name, _Builtin(original, wrapper))


class _Builtin:
    """Like the function that it replaces, it does not become a method in a class."""

    def __init__(self, original: Any, wrapper: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._wrapper = original, wrapper

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self._original, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        """Sets such as `os.supports_fd` hold the original."""
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        module = self._original.__module__
        return _named, ({"posix": "os", "nt": "os"}.get(module, module), self._original.__name__)


def _named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module.lstrip("_")), name)


class _AfterImport:
    """A finder that finds nothing itself, and acts once a module has been run."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name, self._action, self._searching = name, action, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def run_and_act(module: types.ModuleType) -> None:
                run(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action(module)

            spec.loader.exec_module = run_and_act
        return spec
