"""Lists and tables: CSV, TSV, JSON, Parquet, Arrow, `path label` lists and MXNet's `.lst`.

The rows are read three times, so that only their paths are held: `row_files` finds their files,
`column_scan` the columns' types, and `record_builder` makes the records.
"""

from collections.abc import Iterator

from feedrate.console import counted
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.column_scan import scan_columns
from feedrate.sources.kinds.table.discovery import find_tables
from feedrate.sources.kinds.table.file_search import NO_ROW, as_folder, name_of, unlisted_files
from feedrate.sources.kinds.table.folding import fold_columns
from feedrate.sources.kinds.table.record_builder import RecordBuilder
from feedrate.sources.kinds.table.row_files import RowFiles
from feedrate.sources.reading import Incoming, Reading, Skip


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    tables, others = find_tables(reading)
    fold_columns(reading, tables)
    preview = roles.preview_of(tables)
    row_files = RowFiles(reading, tables, preview)
    noun, rows = tables[0].noun, counted(len(row_files.splits), "row")
    article = "an" if noun.startswith(("MX", "A")) else "a"
    what = counted(len(tables), noun) if len(tables) > 1 else f"{article} {noun}"
    reading.found = f"{what} with {rows}"
    scan = scan_columns(reading, tables, preview, row_files)
    builder = RecordBuilder(reading, preview, row_files, scan)
    yield from builder.records(tables)

    if reading.most_rows:  # the other rows may name any file
        return
    if row_files.split_file:
        yield from row_files.split_file.unused()
    source, walked = as_folder(reading.folder), reading.path.is_dir()
    yield from builder.splits_without_rows([source + e.path for e in others if e.is_file])
    for entry in others:
        if source + entry.path not in builder.used:
            reason = entry.skip or (NO_ROW if builder.used else "not a part of the table")
            yield Skip(name_of(source + entry.path, row_files.top), reason)
    outside = {f for f in builder.used if not f.startswith(source)} if walked else builder.used
    yield from unlisted_files(reading, row_files.folders, outside, row_files.top)
