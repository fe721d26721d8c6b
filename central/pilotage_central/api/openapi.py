"""The OpenAPI document, read off the route table, so that it cannot drift from the handlers.

A handler's return annotation gives its answer, and its docstring its description. Its parameters
and its body are the types that its source passes to `call.query` and `call.body`, also in the
functions of its module to which it hands the call.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec
from aiohttp import web

from pilotage_central.api.edge import Route
from pilotage_common.api import PREFIX, Problem
from pilotage_common.errors import HTTP_STATUS

_Schema = dict[str, Any]
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_TARGET = {"type": "string", "pattern": r"^[0-9]{1,12}(\.[0-9]{1,9})?$", "examples": ["1", "1.0"]}
_ERRORS = {str(status): kind.__doc__ for kind, status in HTTP_STATUS.items()}


class _Inputs(NamedTuple):
    queries: list[Any]
    bodies: list[Any]
    attributes: set[str]  # every one that the source names


class _Schemas:
    """Hands out empty schemas, and fills them in together so that they share their components."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, _Schema]] = []

    def of(self, kind: Any) -> _Schema:
        self._wanted.append((kind, {}))
        return self._wanted[-1][1]

    def as_json(self, kind: Any) -> _Schema:
        return {"application/json": {"schema": self.of(kind)}}

    def fill(self) -> _Schema:
        schemas, components = msgspec.json.schema_components(
            [kind for kind, _ in self._wanted], ref_template="#/components/schemas/{name}"
        )
        for (_, empty), schema in zip(self._wanted, schemas, strict=True):
            empty.update(schema)
        return components


def document(routes: Sequence[Route]) -> _Schema:
    schemas, paths = _Schemas(), dict[str, _Schema]()
    for route in routes:
        path = re.sub(r"\{(\w+):[^}]*\}", r"{\1}", route.path)
        paths.setdefault(PREFIX + path, {})[route.method.lower()] = _operation(route, path, schemas)
    problem = schemas.as_json(Problem)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Pilotage", "version": version("pilotage")},
        "paths": paths,
        "components": {
            "schemas": schemas.fill(),
            "responses": {
                n: {"description": text, "content": problem} for n, text in _ERRORS.items()
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, path: str, schemas: _Schemas) -> _Schema:
    handler, inputs = route.handler, _Inputs([], [], set())
    _read_inputs(handler, inputs, set())
    roles = f"Roles: {', '.join(sorted(route.roles))}." if route.roles else ""
    errors = {status: {"$ref": f"#/components/responses/{status}"} for status in _ERRORS}
    operation = {
        "operationId": "_".join([route.method.lower(), *re.findall(r"\w+", path)]),
        "summary": handler.__name__.strip("_").replace("_", " ").capitalize(),
        "description": f"{inspect.getdoc(handler) or ''}\n\n{roles}".strip(),
        "tags": [path.split("/")[1]],
        "security": [{"bearer": []}] if route.roles else [],
        "parameters": list(_parameters(path, inputs, schemas)),
        "responses": _success(get_type_hints(handler).get("return", Any), schemas) | errors,
    }
    if inputs.bodies:
        operation["requestBody"] = {"required": True, "content": schemas.as_json(inputs.bodies[0])}
    elif route.method in ("PUT", "POST") and {"request", "content"} <= inputs.attributes:
        operation["requestBody"] = {"required": True, "content": _BYTES}
    return operation


def _success(kind: Any, schemas: _Schemas) -> _Schema:
    if kind is web.WebSocketResponse:
        return {"101": {"description": "A WebSocket."}}
    kinds = [each for each in get_args(kind) or [kind] if isinstance(each, type)]
    raw = any(issubclass(each, Path | web.StreamResponse) for each in kinds)
    return {"200": {"description": "Done.", "content": _BYTES if raw else schemas.as_json(kind)}}


def _parameters(path: str, inputs: _Inputs, schemas: _Schemas) -> Iterator[_Schema]:
    fields = {
        each.encode_name: each for kind in inputs.queries for each in msgspec.structs.fields(kind)
    }
    for name in re.findall(r"\{(\w+)\}", path):
        plain = _TARGET if name == "id" and "target" in inputs.attributes else {"type": "string"}
        schema = schemas.of(fields.pop(name).type) if name in fields else plain
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    for name, field in fields.items():
        schema = schemas.of(field.type)
        if field.default not in (msgspec.NODEFAULT, None):
            schema["default"] = field.default
        yield {"name": name, "in": "query", "required": field.required, "schema": schema}


def _read_inputs(function: Callable[..., object], inputs: _Inputs, seen: set[object]) -> None:
    seen.add(function)
    names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    for node in ast.walk(ast.parse(dedent(inspect.getsource(function)))):
        match node:
            case ast.Attribute(attr=attribute):
                inputs.attributes.add(attribute)
            case ast.Call(ast.Attribute(ast.Name("call"), "query" | "body" as use), [kind]):
                found = inputs.queries if use == "query" else inputs.bodies
                found.append(eval(ast.unparse(kind), names))  # a type, in our own source
            case ast.Call(ast.Name(name), [ast.Name("call"), *_]):
                if inspect.isfunction(helper := names.get(name)) and helper not in seen:
                    _read_inputs(helper, inputs, seen)
