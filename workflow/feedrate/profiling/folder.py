"""The folder of one cell's profile. A file in it is ours only if it is as we wrote it."""

import os
from dataclasses import dataclass
from pathlib import Path

from feedrate.durable import checksum, measure, read_json, write_json, write_text
from feedrate.errors import FeedrateError, quoted

STAGES, FLAME, TRACE, LINES = NAMES = ("stages.csv", "flame.svg", "trace.json", "lines.txt")


@dataclass(frozen=True)
class Folder:
    path: Path
    ledger: Path  # the checksums of what we wrote

    def refuse_foreign(self) -> None:
        for folder in (self.path.parent, self.path):
            if os.path.lexists(folder) and not folder.is_dir():
                raise FeedrateError(f"{quoted(folder)} is not a folder. Move it away.")
        known = read_json(self.ledger) or []
        for path in filter(os.path.lexists, map(self.path.joinpath, NAMES)):
            plain = path.is_file() and not path.is_symlink()
            if not plain or measure(self.path, path.name).checksum not in known:
                raise FeedrateError(
                    f"{quoted(path)} exists, and is not as feedrate wrote it. Move it away."
                )

    def replace(self, texts: dict[str, str]) -> None:
        """A file that this profile lacks is removed, or it would pass for part of it."""
        self.refuse_foreign()
        new = [checksum(text.encode(errors="backslashreplace")) for text in texts.values()]
        write_json(self.ledger, [*(read_json(self.ledger) or []), *new])  # in case we are killed
        for name in NAMES:
            if name in texts:
                write_text(self.path / name, texts[name])
            else:
                (self.path / name).unlink(missing_ok=True)
        write_json(self.ledger, new)
