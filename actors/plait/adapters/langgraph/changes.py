"""A chat's state, as what each turn has changed in it. Storage then grows with what is new."""

from collections.abc import Iterator
from typing import Any

from plait.protocol.values import clone


def between(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Both are plain data, and the outermost are dicts."""
    if type(old) is dict and type(new) is dict and _keeps_order(old, new):
        for key in old:
            if key not in new:
                yield {"at": [*path, key]}
        for key, value in new.items():
            if key in old:
                yield from between(old[key], value, (*path, key))
            else:
                yield {"at": [*path, key], "set": value}
    elif type(old) is list and type(new) is list:
        pairs = enumerate(zip(old, new, strict=False))
        kept = next((n for n, (a, b) in pairs if a != b), min(len(old), len(new)))
        if not kept == len(old) == len(new):
            yield {"at": list(path), "keep": kept, "add": new[kept:]}
    elif type(old) is not type(new) or old != new:
        yield {"at": list(path), "set": new}


def applied(changes: list[dict[str, Any]]) -> dict[str, Any]:
    whole: dict[str, Any] = {"": {}}
    for change in clone(changes):
        path = ["", *change["at"]]
        holder, last = whole, path.pop()
        for key in path:
            holder = holder[key]
        if "set" in change:
            holder[last] = change["set"]
        elif "add" in change:
            holder[last][change["keep"] :] = change["add"]
        else:
            del holder[last]
    return whole[""]  # type: ignore[no-any-return]


def _keeps_order(old: dict[str, Any], new: dict[str, Any]) -> bool:
    kept = [key for key in old if key in new]
    return kept == list(new)[: len(kept)]
