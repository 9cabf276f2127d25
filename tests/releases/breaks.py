"""What a new OpenAPI document would break in a program written against an old one."""

import math

_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_ANY_TYPE = "any"


def breaks(old, new):
    return sorted(set(_Comparison(old, new).operations()))


class _Comparison:
    """A request may accept more than it did, and a reply may hold more. Enums may grow in both."""

    def __init__(self, old, new):
        self._old, self._new, self._seen = old, new, set()

    def operations(self):
        for path, methods in self._old["paths"].items():
            for method, old in methods.items():
                where = f"{method.upper()} {path}"
                if (new := self._new["paths"].get(path, {}).get(method)) is None:
                    yield f"{where}: is gone"
                else:
                    yield from self._operation(where, old, new)

    def _operation(self, where, old, new):
        if old["operationId"] != new["operationId"] or old["tags"][0] != new["tags"][0]:
            yield f"{where}: has another name in generated clients"
        if new["security"] and not old["security"]:
            yield f"{where}: now needs a token"
        yield from self._schema(where, *map(_parameters, (old, new)), is_request=True)
        bodies = [each.get("requestBody", {}) for each in (old, new)]
        if bodies[1].get("required") and not bodies[0].get("required"):
            yield f"{where}: now needs a body"
        yield from self._content(f"{where} body", *bodies, is_request=True)
        for status, reply in old["responses"].items():
            yield from self._content(f"{where} {status}", reply, new["responses"].get(status, {}), is_request=False)

    def _content(self, where, old, new, is_request):
        for kind, media in old.get("content", {}).items():
            if (later := new.get("content", {}).get(kind)) is None:
                yield f"{where}: {kind} is gone"
            else:
                yield from self._schema(where, media.get("schema", {}), later.get("schema", {}), is_request)

    def _schema(self, where, old, new, is_request):
        if "$ref" in old:
            if (key := (old["$ref"], str(new), is_request)) in self._seen:
                return
            self._seen.add(key)
            where = old["$ref"].rpartition("/")[2]
            if where not in self._new["components"]["schemas"]:
                yield f"{where}: is gone from generated clients"
        before, after = _by_type(old, self._old), _by_type(new, self._new)
        narrow, wide = (before, after) if is_request else (after, before)
        if _ANY_TYPE not in wide:
            for kind in narrow.keys() - wide.keys() - ({"integer"} if "number" in wide else set()):
                yield f"{where}: {'no longer takes' if is_request else 'may now be'} {kind}"
        for kind in before.keys() & after.keys():
            if "anyOf" in old and "$ref" in before[kind]:
                yield from self._schema(where, before[kind], after[kind], is_request)
            else:
                resolved = _resolved(before[kind], self._old), _resolved(after[kind], self._new)
                yield from self._alike(where, *resolved, is_request)

    def _alike(self, where, old, new, is_request):
        if "enum" in new and (lost := set(old.get("enum", ["any value"] * is_request)) - set(new["enum"])):
            yield f"{where}: has lost {', '.join(sorted(map(str, lost)))}"
        if old.get("format") != new.get("format") or old.get("default") != new.get("default"):
            yield f"{where}: has another format or default"
        if is_request:
            yield from (f"{where}: has a stricter {name}" for name in _tightened(old, new))
        for name in ("items", "additionalProperties"):
            if isinstance(old.get(name), dict) and isinstance(new.get(name), dict):
                yield from self._schema(f"{where}[]", old[name], new[name], is_request)
        for name, field in old.get("properties", {}).items():
            if name not in new.get("properties", {}):
                yield f"{where}.{name}: is gone"
            else:
                yield from self._schema(f"{where}.{name}", field, new["properties"][name], is_request)
        was, now = (set(each.get("required", ())) for each in (old, new))
        for name in now - was if is_request else was - now:
            yield f"{where}.{name}: {'is now required' if is_request else 'may now be absent'}"


def _parameters(operation):
    given = operation.get("parameters", ())
    return {
        "properties": {f"{each['in']}.{each['name']}": each["schema"] for each in given},
        "required": [f"{each['in']}.{each['name']}" for each in given if each.get("required")],
    }


def _resolved(schema, document):
    return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _by_type(schema, document):
    return {_resolved(each, document).get("type", _ANY_TYPE): each for each in schema.get("anyOf", [schema])}


def _tightened(old, new):
    yield from (name for name in _UPPER if new.get(name, math.inf) < old.get(name, math.inf))
    yield from (name for name in _LOWER if new.get(name, -math.inf) > old.get(name, -math.inf))
    yield from (name for name in ("pattern", "readOnly") if new.get(name) not in (None, old.get(name)))
    if new.get("additionalProperties") is False and old.get("additionalProperties") is not False:
        yield "set of fields"
