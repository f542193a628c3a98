"""Copies any Python value with its text masked, keeping its types and leaving the original as it is.

A search first finds which objects lead to a secret. Only those are copied, so the rest are shared.
"""

import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, ItemsView, KeysView, Mapping, Sequence, ValuesView
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from io import BytesIO, StringIO
from itertools import chain
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FrameType, MappingProxyType, MemberDescriptorType
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from custos.trust.content import CODE, Yielded, has_own_str, table_of

MASK = "[redacted]"
#: The types that the caller's function masks. It returns the same object if that holds no secret.
LEAVES = frozenset({str, bytes, bytearray, Yielded})
MAX_DEPTH = 200

#: Containers that are made empty and then filled, so that they can hold themselves.
_FILLED = (OrderedDict, dict, list, set, deque)
#: Containers that are made from their items, and how to read those.
_MADE: dict[type, Callable[[Any], list[Any]]] = {
    tuple: lambda value: list(tuple.__iter__(value)),
    frozenset: lambda value: list(frozenset.__iter__(value)),
    str: lambda value: [str.__getitem__(value, slice(None))],
    bytes: lambda value: [bytes(memoryview(value))],
    bytearray: lambda value: [bytearray(memoryview(value))],
    memoryview: lambda value: [bytes(value)],
    PurePath: lambda value: [str(value)],
    MappingProxyType: lambda value: [dict(value)],
    StringIO: lambda value: [value.getvalue()],
    BytesIO: lambda value: [value.getvalue()],
    Element: lambda value: [value.tag, value.attrib, value.text, value.tail, *value],
    BaseExceptionGroup: lambda value: [value.message, value.exceptions],
}
_VIEWS = (KeysView, ValuesView, ItemsView)
_CHAIN = ("__cause__", "__context__")
# By chance, an address may have the shape of a secret.
_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,16}\b")
_UNSET = object()


class _Layout(NamedTuple):
    """Where the instances of a class keep their data."""

    #: The container that it derives from, or else the class written in C that makes its instances.
    base: Any
    #: The descriptors of what is stored outside `__dict__`.
    slots: tuple[Any, ...]
    #: A dataclass or the like, whose attributes' names are not data.
    is_record: bool
    is_code: bool
    #: Whether `str` and `repr` may show more than its items and attributes.
    has_text: bool


@lru_cache(maxsize=1024)
def _layout(kind: type) -> _Layout:
    native = next(
        (each for each in kind.__mro__ if isinstance(vars(each).get("__new__"), BuiltinFunctionType)), object
    )
    container = next((each for each in (*_FILLED, *_MADE) if issubclass(kind, each)), None)
    is_code, is_error = issubclass(kind, (*CODE, CodeType, FrameType)), issubclass(kind, BaseException)
    # Setting the cause also sets `__suppress_context__`, which therefore comes after it.
    slots = [vars(BaseException)[name] for name in ("args", *_CHAIN) if is_error]
    slots += [
        slot
        for each in kind.__mro__
        if not is_code and container is not PurePath and each is not BaseExceptionGroup
        for name, slot in vars(each).items()
        if isinstance(slot, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    ]
    is_record = is_dataclass(kind) or hasattr(kind, "model_fields") or hasattr(kind, "__struct_fields__")
    has_text = is_error or has_own_str(kind) or not (is_record or container)
    return _Layout(container or native, tuple(slots), is_record, is_code, has_text)


def _dict_of(value: Any) -> dict[Any, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def _slot_of(value: Any, slot: Any) -> Any:
    try:
        return slot.__get__(value)
    except AttributeError:
        return _UNSET


def _view_of(value: Any, base: type) -> Any:
    """Return, as a plain container, the items that a collection gives out but may not store as attributes."""
    with suppress(Exception):
        if isinstance(value, Mapping):
            return [(key, item) for key, item in value.items()]
        is_numeric = hasattr(type(value), "dtype") and value.dtype.kind in "biufc"
        if not is_numeric and (table := table_of(value)):
            return table[0]
        # A sequence written in Python keeps its items in attributes, unless it fetches them when asked.
        if isinstance(value, _VIEWS) or (isinstance(value, Sequence) and base not in (object, range)):
            return list(value)
    return None


def _texts_of(value: Any) -> list[str]:
    """Return its `str` and its `repr`, less either that fails."""
    texts = []
    for show in str, repr:
        with suppress(Exception):
            texts.append(_ADDRESS.sub("", show(value)))
    return texts


class _Parts:
    """What one object holds."""

    __slots__ = ("attributes", "items", "layout", "slots", "value", "view")

    def __init__(self, value: Any, with_view: bool = True) -> None:
        self.value = value
        kind: type = type(value)
        self.layout = layout = _layout(kind)
        self.items: list[Any] = []
        self.view = None
        if (base := layout.base) in (dict, OrderedDict):
            self.items = list(chain.from_iterable(list(base.items(value))))
        elif base in _FILLED:
            self.items = list(base.__iter__(value))
        elif base in _MADE:
            with suppress(ValueError):  # It was closed or released.
                self.items = _MADE[base](value)
        elif with_view and not layout.is_code:
            self.view = _view_of(value, base)
        self.attributes = dict(_dict_of(value)) if kind.__dictoffset__ and not layout.is_code else {}
        self.slots = {slot: held for slot in layout.slots if (held := _slot_of(value, slot)) is not _UNSET}

    def held(self) -> list[Any]:
        names = () if self.layout.is_record else self.attributes
        return [*self.items, *names, *self.attributes.values(), *self.slots.values(), self.view]

    def copy_with(self, items: list[Any]) -> Any:
        """Return a shallow copy with other items, or raise. Its class's `__init__` does not run."""
        value, kind, base = self.value, type(self.value), self.layout.base
        if kind in (StringIO, BytesIO):
            made = kind(*items)
            made.seek(value.tell())
        elif self.layout.is_code or issubclass(kind, Enum) or hasattr(kind, "__del__"):
            raise TypeError("it is one of a kind, or a copy would close what the original has open")
        elif base is Element:
            Element.__init__(made := Element.__new__(kind), *items[:2])
            made.text, made.tail, made[:] = items[2], items[3], items[4:]
        elif base in (PurePath, memoryview, MappingProxyType):
            made = kind(*items)
        elif base in _MADE:
            made = base.__new__(kind, *([items] if base in (tuple, frozenset) else items))
        elif base in _FILLED or issubclass(base, BaseException):
            made = base.__new__(kind)
        elif base is object and not (self.layout.is_record and hasattr(kind, "__copy__")):
            made = object.__new__(kind)
        elif (made := copy(value)) is value or _dict_of(made) is _dict_of(value):
            raise TypeError("its copy shares its state")
        else:
            return made
        if base is bytearray:
            bytearray.extend(made, *items)
        if base is deque:
            deque.__init__(made, (), value.maxlen)
        if isinstance(made, BaseException):
            made.__traceback__ = value.__traceback__
        _dict_of(made).update(self.attributes)
        for slot, held in self.slots.items():
            if _slot_of(made, slot) is not held:  # An `OSError` prints a file name that was set to None.
                slot.__set__(made, held)
        return made


def _fill(made: Any, base: Any, items: list[Any]) -> Any:
    if base in (dict, OrderedDict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(made, key, item)
    else:
        (set.update if base is set else base.extend)(made, items)
    return made


class _Copier:
    """Objects are known by their ids, which `_parts` keeps from being used again."""

    def __init__(self, root: Any, mask: Callable[[Any], Any]) -> None:
        self._mask = mask
        self._parts: dict[int, _Parts] = {}
        self._copies: dict[int, Any] = {}
        self._uncopyable: set[int] = set()
        #: The objects that hold a secret, or lead to one that does.
        self.secret: set[int] = set()
        self._search(root)

    def _search(self, root: Any) -> None:
        holders: defaultdict[int, list[int]] = defaultdict(list)
        found, waiting = [], deque([([root], 0, 0)])
        while waiting:
            values, holder, depth = waiting.popleft()
            for value in values:
                if value is None or issubclass(kind := type(value), (int, float)):
                    continue
                (known := holders[key := id(value)]).append(holder)
                if len(known) > 1:
                    continue
                if kind in LEAVES:
                    if (safe := self._mask(value)) is not value:
                        self._copies[key] = safe
                        found.append(key)
                    continue
                # A collection that makes its items when asked may have no end.
                parts = self._parts[key] = _Parts(value, with_view=depth <= MAX_DEPTH)
                waiting.append((parts.held(), key, depth + 1))
        # Only now, as showing an object may add to it, and a mock would grow without end.
        for key, parts in self._parts.items():
            if parts.layout.has_text and self._any_secret(_texts_of(parts.value)):
                found.append(key)
        while found:
            if (key := found.pop()) not in self.secret:
                self.secret.add(key)
                found += holders[key]

    def _any_secret(self, texts: list[str]) -> bool:
        return any(self._mask(text) is not text for text in set(texts))

    def masked(self, value: Any, depth: int = 0) -> Any:
        if (key := id(value)) not in self.secret:
            return value
        if key in self._copies:
            return self._copies[key]
        if depth > MAX_DEPTH:
            return RuntimeError(MASK) if isinstance(value, BaseException) else MASK
        parts, before = self._parts[key], len(self._copies)
        if key not in self._uncopyable:
            with suppress(Exception):
                return self._copy(parts, depth + 1)
            self._uncopyable.add(key)
            while len(self._copies) > before:  # These may refer to the copy that failed.
                self._copies.popitem()
        return self._substitute(parts, depth + 1)

    def _copy(self, parts: _Parts, depth: int) -> Any:
        value, layout = parts.value, parts.layout
        items = [] if layout.base in _FILLED else [self.masked(item, depth) for item in parts.items]
        if id(value) in self._copies:  # One of its items holds it.
            return self._copies[id(value)]
        made = self._copies[id(value)] = parts.copy_with(items)
        # What it holds may show it in turn, so it must have no secret even while it is unfinished.
        self._set(made, parts, lambda held: self._copies.get(id(held), () if type(held) is tuple else None))
        if layout.base in _FILLED:
            _fill(made, layout.base, [self.masked(item, depth) for item in parts.items])
        self._set(made, parts, lambda held: self.masked(held, depth))
        if layout.has_text:
            texts = _texts_of(made)
            if self._any_secret(texts) or (len(texts) < 2 and len(texts) < len(_texts_of(value))):
                raise ValueError("the copy shows a secret, or can't be shown")
        if parts.view is not None and _Copier(_view_of(made, layout.base), self._mask).secret:
            raise ValueError("the copy gives out a secret")
        return made

    def _set(self, made: Any, parts: _Parts, masked: Callable[[Any], Any]) -> None:
        """Replace the attributes that lead to a secret, even if the class is frozen."""
        attributes = _dict_of(made)
        for name, held in parts.attributes.items():
            if id(name) in self.secret and not parts.layout.is_record:
                attributes.pop(name, None)
                attributes[self.masked(name)] = masked(held) if id(held) in self.secret else held
            elif id(held) in self.secret:
                attributes[name] = masked(held)
        for slot, held in parts.slots.items():
            if id(held) in self.secret:
                slot.__set__(made, masked(held))
        if isinstance(made, BaseException):
            made.__suppress_context__ = parts.value.__suppress_context__

    def _substitute(self, parts: _Parts, depth: int) -> Any:
        """Return what replaces an object that can't be copied: its plain items, or else its text."""
        value, base, key = parts.value, parts.layout.base, id(parts.value)
        text = self._copies[key] = self._mask(next(iter(_texts_of(value)), MASK))
        if isinstance(value, BaseException):
            error = self._copies[key] = RuntimeError(f"{type(value).__name__}: {text}")
            for name in _CHAIN:
                setattr(error, name, self.masked(getattr(value, name), depth))
            error.__suppress_context__ = value.__suppress_context__
            return error.with_traceback(value.__traceback__)
        with suppress(Exception):
            items = [self.masked(item, depth) for item in parts.items]
            if base in _FILLED:
                self._copies[key] = _fill(base(), base, items)
            elif base in _MADE:
                self._copies[key] = base(items) if base in (tuple, frozenset) else items[0]
            elif parts.view is not None:
                view = self.masked(parts.view, depth)
                self._copies[key] = dict(view) if isinstance(value, Mapping) else view
        return self._copies[key]


def masked_copy(value: Any, mask: Callable[[Any], Any]) -> Any:
    """Return `value` with `mask` applied to each of its `LEAVES`: the same object if that changes none."""
    return mask(value) if type(value) in LEAVES else _Copier(value, mask).masked(value)


def with_text(value: Any, text: Any) -> Any:
    """Return other text in the type of `value`, which is a string or bytes, if that type allows it."""
    if type(value) is not type(text):
        with suppress(Exception):
            return _Parts(value).copy_with([text])
    return text
