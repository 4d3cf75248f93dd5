"""Finds the module that knows an array's framework. No framework is imported before it is needed.

Each module here has two functions:

  describe(array, stream)  gives a Description, for the owner
  reader(label)            gives the Reader of such arrays, for a holder, and starts the framework
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ipccache import _label, _native
from ipccache._error import Error

# The class of each framework's arrays.
_CLASSES = {
    "torch": ("Tensor",),
    "numpy": ("ndarray", "generic"),
    "cupy": ("ndarray",),
    "jax": ("Array",),
}
_NAMES = (*_CLASSES, "dlpack")
_ALIASES = {"pytorch": "torch"}


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


class _Describers(dict[type, Any]):
    """By class: its describe(), or None if it is no array."""

    def __missing__(self, kind: type) -> Any:
        name = "dlpack" if hasattr(kind, "__dlpack__") else None
        for framework, classes in _CLASSES.items():
            bases = tuple(getattr(sys.modules.get(framework), each, ()) for each in classes)
            if issubclass(kind, bases):
                name = framework
        if len(self) > 1000:  # Classes can be made without end.
            self.clear()
        return self.setdefault(kind, _module(name).describe if name else None)


class _Readers(dict[bytes, _native.Reader]):
    """By label, for one choice of framework."""

    def __init__(self, wanted: str | None) -> None:
        self.wanted = wanted

    def __missing__(self, text: bytes) -> _native.Reader:
        label = _label.decode(text)
        name = self.wanted or (label.framework if label.framework in _NAMES else "dlpack")
        try:
            module = _module(name)
        except ImportError as error:
            raise Error(
                f"the arrays are to arrive in {name}, which cannot be imported ({error}); "
                f"pass framework= to ipccache.open, as one of {', '.join(_NAMES)}",
                "UNSUPPORTED",
            ) from error
        return self.setdefault(text, module.reader(label))


describers = _Describers()
_readers = {name: _Readers(name) for name in (None, *_NAMES)}


def readers_for(framework: Any) -> _Readers:
    if framework is not None:
        name = str(getattr(framework, "__name__", framework)).strip().lower()
        if _ALIASES.get(name, name) not in _NAMES:
            raise Error(f"framework must be one of {', '.join(_NAMES)}, not {framework!r}")
        framework = _ALIASES.get(name, name)
    return _readers[framework]
