"""The containers round a token's arrays, as JSON.

An array is its index. Anything else is a list that begins with a tag, so that nothing in a token
names a class or a function to call.
"""

from __future__ import annotations

import base64
import collections
import functools
import json
import numbers
from collections.abc import Mapping
from typing import Any, Callable

from ipccache._error import Error, damaged

MAX_DEPTH = 100
_SCALARS = (type(None), bool, int, float, str)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class _Flattener:
    def __init__(self, is_array: Callable[[type], bool]) -> None:
        self.is_array = is_array
        self.arrays: list[Any] = []
        self.indexes: dict[int, int] = {}

    def nodes(self, values: Any, depth: int) -> list[Any]:
        if depth > MAX_DEPTH:
            raise Error(f"the containers are nested more than {MAX_DEPTH} deep, or hold themselves")
        nodes: list[Any] = []
        array_type = None
        for value in values:
            if type(value) is array_type or self.is_array(type(value)):
                array_type = type(value)
                index = self.indexes.setdefault(id(value), len(self.arrays))
                if index == len(self.arrays):
                    self.arrays.append(value)
                nodes.append(index)
            else:
                nodes.append(self.other(value, depth + 1))
        return nodes

    def keys(self, mapping: Any, depth: int) -> list[Any]:
        """A key that is a string stands as it is."""
        return [key if type(key) is str else self.other(key, depth + 1) for key in mapping]

    def other(self, value: Any, depth: int) -> list[Any]:
        if isinstance(value, _SCALARS):
            return ["scalar", value]
        if isinstance(value, numbers.Integral):  # one of NumPy's, as a key
            return ["scalar", int(value)]
        if isinstance(value, bytes):
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, list):
            return ["list", self.nodes(value, depth)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", self.nodes(value, depth), type(value).__name__, value._fields]
        if isinstance(value, tuple):
            return ["tuple", self.nodes(value, depth)]
        if isinstance(value, Mapping):
            items = [self.nodes(value.values(), depth), self.keys(value, depth)]
            if not isinstance(value, collections.OrderedDict):
                return ["dict", *items]
            # PyTorch keeps its modules' versions there, and load_state_dict reads them.
            return ["ordered", *items, self.other(getattr(value, "_metadata", None), depth + 1)]
        raise Error(
            f"cannot share a {type(value).__module__}.{type(value).__qualname__}: only arrays, "
            "numbers, strings, bytes and None, in dicts, lists and tuples",
            "UNSUPPORTED",
        )


def flatten(container: Any, is_array: Callable[[type], bool]) -> tuple[list[Any], bytes]:
    """Each array once, however often it occurs, and the structure."""
    flattener = _Flattener(is_array)
    try:
        return flattener.arrays, _encode(flattener.other(container, 0)).encode()
    except ValueError as error:
        raise Error(f"cannot share this value: {error}") from error


@functools.lru_cache(maxsize=256)
def _namedtuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def _build(node: Any, arrays: list[Any]) -> Any:
    if type(node) is int and node >= 0:
        return arrays[node]
    if type(node) is not list:
        raise ValueError("no array or container")
    tag, content, *more = node
    if tag == "scalar" and isinstance(content, _SCALARS):
        return content
    if tag == "bytes":
        return base64.b64decode(content, validate=True)
    values = [arrays[n] if type(n) is int and n >= 0 else _build(n, arrays) for n in content]
    if tag == "list":
        return values
    if tag == "tuple":
        return tuple(values)
    if tag == "namedtuple":
        return _namedtuple(more[0], tuple(more[1]))(*values)
    keys = [key if type(key) is str else _build(key, arrays) for key in more[0]]
    if len(keys) != len(values) or tag not in ("dict", "ordered"):
        raise ValueError("no container")
    if tag == "dict":
        return dict(zip(keys, values))
    ordered = collections.OrderedDict(zip(keys, values))
    metadata = _build(more[1], arrays)
    if metadata is not None:
        ordered._metadata = metadata  # type: ignore[attr-defined]
    return ordered


def rebuild(structure: bytes, arrays: list[Any]) -> Any:
    """With no structure, the token is of one bare array."""
    try:
        return _build(json.loads(structure), arrays) if structure else arrays[0]
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise damaged(f"its containers cannot be read ({error})") from None
