"""What the listing of a source tells, before any payload is read."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SourceSummary:
    """The names of its fields are keys in an outdir's receipts."""

    fingerprint: str  # of a folder's names, sizes and dates
    files: int  # the samples
    bytes: int
    # Samples under the root (""), and images under each folder of the top two levels.
    folders: dict[str, int] = field(default_factory=dict)
    unreachable: frozenset[str] = frozenset()  # dead links, and what cannot be read
    examples: tuple[tuple[str, int], ...] = ()  # a few images from all over it, and their sizes
    spooled: bool = False  # it is not a plain folder of images
    loose: bool = True  # its samples are files, which the baseline can leave in place

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"unreachable": sorted(self.unreachable)}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "SourceSummary":
        value = dict(value)
        value["unreachable"] = frozenset(value["unreachable"])
        value["examples"] = tuple(map(tuple, value["examples"]))
        return cls(**value)
