"""Brings home what a profiler has noted in a DataLoader's forked workers."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import active_children, util
from pathlib import Path
from typing import Any

from feedrate.errors import FeedrateError

_PATIENCE_S = 3600.0  # the process's own timeout comes first


@contextmanager
def collecting(notes: Callable[[], Any], begin: Callable[[], Any]) -> Iterator[dict[int, Any]]:
    """On leaving, the dict holds `notes()` by process. A worker calls `begin` when it is forked."""
    from torch.utils.data import _utils

    # A DataLoader kills a worker that takes over 5 s to finish its batch, and its notes with it.
    _utils.MP_STATUS_CHECK_INTERVAL = _PATIENCE_S
    found: dict[int, Any] = {}
    with tempfile.TemporaryDirectory(prefix="feedrate-profile-") as folder:

        def forked(_: Any) -> None:
            (path := Path(folder, str(os.getpid()))).touch()
            begin()
            util.Finalize(None, lambda: path.write_text(json.dumps(notes())), exitpriority=0)

        util.register_after_fork(forked, forked)
        yield found
        found[os.getpid()] = notes()
        for worker in active_children():
            worker.join()
        for path in Path(folder).iterdir():
            try:
                found[int(path.name)] = json.loads(path.read_text())
            except ValueError:
                raise FeedrateError("a worker ended without leaving its profile") from None
