"""Python values as the JSON that a policy judges and a reviewer sees."""

import base64
import copy
import dataclasses
import math
import os
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from types import MappingProxyType
from typing import Any

import msgspec

from custos.errors import InvalidInput
from custos.protocol.canonical import canonical, sha256
from custos.protocol.strictjson import MAX_DEPTH, exact_float, too_deep

_AS_IS = frozenset({str, int, bool, type(None)})
_BINARY = (bytes, bytearray, memoryview)
_IMMUTABLE = _AS_IS | {float, bytes, Decimal}
_all_as_is, _all_text = _AS_IS.issuperset, frozenset({str}).issuperset
#: Python turns no longer integer into text.
_MAX_DIGITS = 4300
#: Modules of URLs and addresses, whose text is their whole value.
_PRINTED_WHOLE = ("pydantic.networks", "pydantic_core", "ipaddress")


def plain(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A JSON copy of `value`. Nothing is dropped or blurred: what has no JSON form is refused."""
    if type(value) in _AS_IS:
        return value
    if (
        type(value) is dict
        and depth
        and _all_as_is(map(type, value.values()))
        and _all_text(map(type, value))
    ):
        return value.copy()
    if isinstance(value, (dict, list, tuple, Mapping)):
        if depth == 0:
            too_deep()
        if isinstance(value, (list, tuple)):
            return [plain(item, depth - 1) for item in value]
        fields = {
            key if type(key) is str else str(plain(key)): item
            if type(item) in _AS_IS
            else plain(item, depth - 1)
            for key, item in value.items()
        }
        if len(fields) != len(value):
            raise InvalidInput("two keys are the same as text", code="duplicate_key")
        return fields
    if isinstance(value, (float, Decimal)):
        return _number(value)
    if isinstance(value, _BINARY):
        # Not a bare string: a path given as bytes would slip past a rule on its text.
        return {"base64": base64.b64encode(value).decode()}
    return plain(_simpler(value, depth), depth)


def _number(value: float | Decimal) -> float | int:
    if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise InvalidInput("a number is NaN or Infinity", code="not_finite")
    if isinstance(value, float):
        return float(value)
    is_whole = value.adjusted() < _MAX_DIGITS and value == value.to_integral_value()
    return int(value) if is_whole else exact_float(str(value))


def _simpler(value: Any, depth: int) -> Any:
    """Take an object one step towards JSON. Its fields are read as stored, as serialisers may hide some."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(kind, "__pydantic_private__") and hasattr(kind, "model_dump"):
        return _model(value, depth)
    if isinstance(value, msgspec.Struct):
        fields = {one.encode_name: getattr(value, one.name) for one in msgspec.structs.fields(value)}
        tag = value.__struct_config__
        fields |= {tag.tag_field: tag.tag} if tag.tag_field else {}
        return {name: item for name, item in fields.items() if item is not msgspec.UNSET}
    if declared := dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else _attrs(kind):
        return {one.name: getattr(value, one.name) for one in declared if hasattr(value, one.name)}
    if hasattr(kind, "get_secret_value"):
        return value.get_secret_value()
    if hasattr(kind, "dtype") and hasattr(kind, "tolist") and type(listed := value.tolist()) is not kind:
        return listed
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    return msgspec.to_builtins(value, enc_hook=_unusual)


def _attrs(kind: type) -> Any:
    return getattr(kind, "__attrs_attrs__", ())


def _model(model: Any, depth: int) -> Any:
    """Give a pydantic model's fields, with the excluded, extra, computed and private ones."""
    if model.__pydantic_root_model__:
        return model.root
    names = [*filter(vars(model).__contains__, type(model).model_fields), *type(model).model_computed_fields]
    fields = {name: getattr(model, name) for name in names} | (model.__pydantic_extra__ or {})
    for name, item in fields.items():
        try:
            fields[name] = plain(item, depth - 1)
        except InvalidInput as refusal:
            # A type of the user's has a JSON form if the model has a serialiser for it.
            dumped = (
                model.model_dump(include={name}, by_alias=False) if refusal.code == "invalid_json" else {}
            )
            if name not in dumped:
                raise
            fields[name] = dumped[name]
    return fields | (model.__pydantic_private__ or {})


def _unusual(value: Any) -> Any:
    if any(kind.__module__.startswith(_PRINTED_WHOLE) for kind in type(value).__mro__):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    raise InvalidInput(f"a value of type {type(value).__name__} has no JSON form", code="invalid_json")


def copied(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Return a deep copy of arguments, so that nobody can change them between their verdict and their run."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if depth == 0:
        too_deep()
    if kind is dict and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    if kind is dict or kind is MappingProxyType or (depth == MAX_DEPTH and isinstance(value, Mapping)):
        return {
            key: item if type(item) in _IMMUTABLE else copied(item, depth - 1) for key, item in value.items()
        }
    if kind is list:
        return [item if type(item) in _IMMUTABLE else copied(item, depth - 1) for item in value]
    if kind is memoryview:
        return memoryview(value.tobytes())
    try:
        return copy.deepcopy(value)
    except Exception:
        plain(value, depth)  # It names the cause, if the value has no JSON form either.
        raise InvalidInput(f"a value of type {kind.__name__} can't be copied", code="invalid_json") from None


def released_args(given: Mapping[str, Any], released: dict[str, Any]) -> dict[str, Any]:
    """The released arguments, as the caller's own objects wherever those still say the same."""
    return {
        name: given[name] if name in given and canonical(plain(given[name])) == canonical(value) else value
        for name, value in released.items()
    }


def result_hash(output: Any) -> str | None:
    """None for output that has no JSON form, such as an open file."""
    try:
        return sha256(canonical(plain(output)))
    except Exception:
        return None
