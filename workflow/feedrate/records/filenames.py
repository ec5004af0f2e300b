"""The names of feedrate's own files in a dataset's folder."""

from feedrate.records.fields import Field

MANIFEST = "dataset.json"
OWN_FOLDER = "_feedrate"  # the folder of all the rest
CLAIM = f"{OWN_FOLDER}/claim.json"
TABLE = f"{OWN_FOLDER}/samples.parquet"
LABELS = f"{OWN_FOLDER}/labels.npy"
PATHS = f"{OWN_FOLDER}/paths.npy"
PATH_ENDS = f"{OWN_FOLDER}/path-ends.npy"
PIXELS = (
    f"{OWN_FOLDER}/pixels.npy"  # for each image that a plugin stores decoded, a checksum; else 0
)
STAGED = f"{OWN_FOLDER}/staged"  # an update's files, until it switches to them
RETIRED = f"{OWN_FOLDER}/retired"  # by version, the files that an update has replaced
INDEX_PATTERN = (
    r"samples\.parquet|(labels|paths|path-ends|pixels|(spans|checksums)-\w+)\.npy"
    r"|(staged|retired)/.+"
)
# By the version of `dataset.json`, its key for the shards. In version 2 a record's id is not its
# row's number, and a reader that takes it for that must not get as far as giving wrong labels.
SHARDS_KEYS = {1: "shards", 2: "segments"}

# Not in a dataset: the scan leaves it beside the table of the user's own shards.
SHARDS_LAYOUT = "existing.json"
TABLE_LAYOUT = "database.json"  # likewise for a table in Cassandra, in the scan's root


def spans_name(field: Field) -> str:
    return f"{OWN_FOLDER}/spans-{field.key}.npy"


def checksums_name(field: Field) -> str:
    """It repeats a column of the table. Datasets of the first release lack it."""
    return f"{OWN_FOLDER}/checksums-{field.key}.npy"
