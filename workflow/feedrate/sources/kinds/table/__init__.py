"""Lists and tables: CSV, TSV, JSON, Parquet, `path label` lists and MXNet's `.lst`.

The rows are read three times, so that only their paths are held: `matching` finds their files,
`survey` the columns' types, and `joining` makes the records.
"""

from collections.abc import Iterator

from feedrate.console import counted
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.choosing import choose
from feedrate.sources.kinds.table.folders import as_folder, name_of
from feedrate.sources.kinds.table.joining import Joiner
from feedrate.sources.kinds.table.matching import Matching
from feedrate.sources.kinds.table.survey import survey
from feedrate.sources.kinds.table.unlisted import NO_ROW, unlisted
from feedrate.sources.reading import Incoming, Reading, Skip


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    sheets, others = choose(reading)
    samples = roles.sample(sheets)
    matching = Matching(reading, sheets, samples)
    noun, rows = sheets[0].noun, counted(len(matching.splits), "row")
    one = f"{'an' if noun.startswith('MX') else 'a'} {noun}"
    reading.found = f"{counted(len(sheets), noun) if len(sheets) > 1 else one} with {rows}"
    joiner = Joiner(reading, samples, matching, survey(reading, sheets, samples, matching))
    yield from joiner.records(sheets)

    if matching.split_file:
        yield from matching.split_file.unused()
    source, walked = as_folder(reading.folder), reading.path.is_dir()
    for entry in others:
        if source + entry.path not in joiner.used:
            reason = entry.skip or (NO_ROW if joiner.used else "not a part of the table")
            yield Skip(name_of(source + entry.path, matching.top), reason)
    outside = {f for f in joiner.used if not f.startswith(source)} if walked else joiner.used
    yield from unlisted(reading, matching.folders, outside, matching.top)
