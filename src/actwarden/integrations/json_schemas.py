"""Reads a tool's JSON Schema as Python parameters. It describes; the tool itself validates."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Schema = Mapping[str, Any]

# A schema can refer to itself.
_DEEPEST = 4
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "object": "dict",
    "array": "list",
}


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    required: bool
    schema: Schema
    root: Schema

    @property
    def default(self) -> Any:
        return inspect.Parameter.empty if self.required else self.schema.get("default")

    @property
    def annotation(self) -> str:
        return _annotation(self.schema, self.root)

    def is_left_out(self, value: object) -> bool:
        """Whether `value` is the None that stands for an argument which was not given."""
        if value is not None or self.default is not None:
            return False
        return not any("null" in _types(each) for each in _choices(self.schema, self.root))

    def notes(self, path: str, depth: int = 0) -> Iterator[str]:
        """Lines for a docstring, with what a signature cannot show."""
        text = " ".join(str(self.schema.get("description") or "").split())
        if depth:
            kind = self.annotation + ", optional" * (not self.required)
            yield f"{path} ({kind}): {text}".removesuffix(": ")
        elif text:
            yield f"{path}: {text}"
        for choice in _choices(self.schema, self.root) if depth < _DEEPEST - 1 else ():
            is_list = "items" in choice
            inner = _resolved(choice["items"], self.root) if is_list else choice
            for field in _fields(inner, self.root):
                yield from field.notes(f"{path}{'[i]' * is_list}[{field.name!r}]", depth + 1)


def arguments_of(schema: Schema) -> tuple[list[Field], bool]:
    """The named arguments, and whether the schema invites others."""
    top = _resolved(schema, schema)
    invites = top.get("additionalProperties", False) is not False
    combined = any(map(top.get, ("patternProperties", "allOf", "anyOf", "oneOf")))
    return _fields(top, schema), invites or combined


def result_of(schema: Schema) -> Field:
    return Field("result", True, _resolved(schema, schema), schema)


def _fields(schema: Schema, root: Schema) -> list[Field]:
    properties = schema.get("properties")
    properties = properties if isinstance(properties, Mapping) else {}
    required = [name for name in _listed(schema, "required") if isinstance(name, str)]
    return [
        Field(name, name in required, _resolved(properties.get(name), root), root)
        for name in dict.fromkeys([*properties, *required])
    ]


def _resolved(schema: object, root: Schema, depth: int = 0) -> Schema:
    """With a reference into the same document followed. No other is ever fetched."""
    if not isinstance(schema, Mapping):
        return {}
    target: object = None
    if str(reference := schema.get("$ref")).startswith("#"):
        target = root
        for step in str(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, Mapping) else None
    elif len(parts := _listed(schema, "allOf")) == 1:
        target = parts[0]
    return {**_resolved(target, root, depth + 1), **schema} if depth < _DEEPEST else schema


def _choices(schema: Schema, root: Schema) -> list[Schema]:
    listed = _listed(schema, "anyOf") or _listed(schema, "oneOf")
    return [_resolved(each, root) for each in listed] or [schema]


def _annotation(schema: Schema, root: Schema, depth: int = 0) -> str:
    names: list[str] = []
    for choice in _choices(schema, root):
        if values := [choice["const"]] if "const" in choice else _listed(choice, "enum"):
            names.append(f"Literal[{', '.join(map(repr, values))}]")
            continue
        for kind in _types(choice) or ["any"]:
            items = _resolved(choice.get("items"), root) if kind == "array" else {}
            inner = f"[{_annotation(items, root, depth + 1)}]" if items and depth < _DEEPEST else ""
            names.append(_TYPES.get(kind, "Any") + inner)
    return " | ".join(dict.fromkeys(names))


def _types(schema: Schema) -> list[str]:
    kind = schema.get("type")
    return [kind] if isinstance(kind, str) else list(map(str, _listed(schema, "type")))


def _listed(schema: Schema, key: str) -> list[Any]:
    return list(value) if isinstance(value := schema.get(key), list | tuple) else []
