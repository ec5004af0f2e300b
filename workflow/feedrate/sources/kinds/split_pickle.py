"""The split file of CRS4's plugin for DALI. It is a pickle, and nothing that it names is run."""

import pickle
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.storage.cassandra_url import CassandraUrl

_NAMES = ("train", "val", "test")


class _Inert:
    """Stands in for every class and function of a pickle, and only keeps what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (_Inert,), {})


def _items(value: Any) -> list[Any]:
    """Of a list, or of a NumPy array of integers or objects."""
    if not isinstance(value, _Inert):
        return [*value]
    data, dtype = (value.state[4], value.state[2]) if value.state else value.arguments[:2]
    if isinstance(data, list):
        return data
    code, order = dtype.arguments[0], dtype.state[1]
    if code[0] not in "iu":
        raise ValueError
    return np.frombuffer(data, np.dtype(code).newbyteorder(order)).tolist()


def _key(value: Any) -> str:
    return str(UUID(int=value.state["int"]) if isinstance(value, _Inert) else UUID(value))


def read_split_file(path: Path, url: CassandraUrl) -> dict[str, str]:
    """Each key's split. Up to three are train, val and test, and more are numbered."""
    with open(path, "rb") as file:
        try:
            content = _InertUnpickler(file).load()
            keys, table = [*map(_key, _items(content["row_keys"]))], content.get("data_table")
            splits = [
                [keys[range(len(keys)).index(n)] for n in _items(own)]
                for own in _items(content["split"])
            ]
        except Exception:
            raise FeedrateError(
                f"{quoted(path)} is damaged, or is no split file: a pickled dict with the UUIDs as "
                "row_keys, and with their positions for each split as split."
            ) from None
    if table and str(table).replace('"', "").lower() != f"{url.keyspace}.{url.table}".lower():
        raise FeedrateError(
            f"{quoted(path)} splits the table {quoted(table)}, and not {quoted(url)}."
        )
    found: dict[str, str] = {}
    for number, own in enumerate(splits):
        name = _NAMES[number] if len(splits) <= len(_NAMES) else f"split{number}"
        for key in own:
            if found.setdefault(key, name) != name:
                raise FeedrateError(
                    f"{quoted(path)} has the row {key} in {found[key]} and in {name}."
                )
    return found
