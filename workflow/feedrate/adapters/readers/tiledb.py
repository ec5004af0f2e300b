"""TileDB reads ranges of rows well, so a block is whole tiles of about 4 MB."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from feedrate.adapters.readers.base import Record, SequentialReader
from feedrate.adapters.split import Split
from feedrate.errors import FeedrateError, quoted
from feedrate.storage.libraries import tiledb_config
from feedrate.storage.s3path import S3Path

_BLOCK_BYTES = 1 << 22


class TileDBRanges(SequentialReader):
    whole_blocks = True

    def __init__(self, split: Split) -> None:
        super().__init__(split)
        count, tile = split.records, split.layout["tile"]
        size = sum(split.lengths(field)[:65536].clip(0).mean() for field in self.inputs)
        step = tile * max(1, min(int(_BLOCK_BYTES / max(size, 1)), count // 8) // tile)
        self.edges = np.r_[0:count:step, count]
        self._dense = [f.key for f in self.inputs if f.key in split.layout.get("dense", ())]
        self._root = self.spec.path
        if split.moved:
            self._links = split.version.linked(split.manifest["checksums"])
            self._root = self._links.name
        self._opened: tuple[dict[str, str], dict[str, Any]] | None = None

    def config(self) -> dict[str, str]:
        return {}

    def _refuse_lost_fragment(self, vfs: Any, array: str) -> None:
        """Without a fragment's commit file, a dense array gives fill values for its rows."""
        commits = f"{array}/__commits/"
        there = {commits + uri.rpartition("/")[2] for uri in vfs.ls(f"{self._root}/{commits}")}
        for name in self.split.manifest["checksums"]:
            if name.startswith(commits) and name not in there:
                path = quoted(f"{self._root}/{name}")
                raise FeedrateError(f"{path} is missing. Run feedrate verify on its dataset.")

    def _queries(self) -> dict[str, Any]:
        """Opened where they are read, as TileDB hangs in the fork of a process that has used it.

        The array of a dense field is under its key, and that of all others under "".
        """
        import tiledb

        config, uri = self.config(), f"{self._root}/{self.split.key}"
        if not self._opened or self._opened[0] != config:  # as when credentials are renewed
            context = tiledb.Ctx(config) if config else None
            for key in self._dense:
                self._refuse_lost_fragment(tiledb.VFS(ctx=context), f"{self.split.key}.{key}")
            queries = {
                k: tiledb.open(f"{uri}.{k}", ctx=context).query(dims=[]) for k in self._dense
            }
            names = [field.key for field in self.inputs if field.key not in self._dense]
            if names := names + [f"{field.key}-present" for field in self.inputs if field.optional]:
                queries[""] = tiledb.open(uri, ctx=context).query(attrs=names, dims=[])
            self._opened = config, queries
        return self._opened[1]

    def records(self, start: int, stop: int) -> Iterable[Record]:
        found = {key: query.multi_index[start : stop - 1] for key, query in self._queries().items()}
        columns = []
        for field in self.inputs:
            if field.key in self._dense:
                (rows,) = found[field.key].values()
                values = (
                    np.ascontiguousarray(rows).reshape(-1).view(f"V{field.fixed_size}").tolist()
                )
            else:
                values = [bytes(value) for value in found[""][field.key]]
            if field.optional:
                present = zip(values, found[""][f"{field.key}-present"], strict=True)
                values = [value if there else None for value, there in present]
            columns.append(values)
        return zip(*columns, strict=True)


class TileDBRangesOnS3(TileDBRanges):
    def config(self) -> dict[str, str]:
        return tiledb_config(S3Path.parse(self.spec.path))
