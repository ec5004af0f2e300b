"""The names of feedrate's own files in a dataset's folder."""

from feedrate.records.fields import Field

MANIFEST = "dataset.json"
INDEX = "_feedrate"  # the folder of all the rest
CLAIM = f"{INDEX}/claim.json"
TABLE = f"{INDEX}/samples.parquet"
LABELS = f"{INDEX}/labels.npy"
PATHS = f"{INDEX}/paths.npy"
PATH_ENDS = f"{INDEX}/path-ends.npy"
PIXELS = f"{INDEX}/pixels.npy"  # for each image that a plugin stores decoded, a checksum; else 0
INDEX_PATTERN = r"samples\.parquet|(labels|paths|path-ends|pixels|(spans|checksums)-\w+)\.npy"

# Not in a dataset: the scan leaves it beside the table of the user's own shards.
SHARDS_LAYOUT = "existing.json"


def spans_name(field: Field) -> str:
    return f"{INDEX}/spans-{field.key}.npy"


def checksums_name(field: Field) -> str:
    """It repeats a column of the table. Datasets of the first release lack it."""
    return f"{INDEX}/checksums-{field.key}.npy"
