"""The user's own loader cannot be checked. Its count, shapes and types are held against ours."""

from collections import Counter
from dataclasses import replace
from typing import Any

from feedrate.adapters import OTHER_WORK
from feedrate.adapters.contract import Task
from feedrate.adapters.ours import TimedLoader
from feedrate.adapters.yours import DELIVERED, UsersBatches, length_of
from feedrate.bench.isolation import heartbeat
from feedrate.loader.batch import COUNT

UNCHECKED = "its samples were not checked"


def _form(stacked: Any) -> str:
    """That of one sample."""
    one = stacked[0]
    return f"{str(one.dtype).removeprefix('torch.')} {list(one.shape)}"


def _listed(forms: Counter[str]) -> str:
    return " and ".join(
        form if count == 1 else f"{count} × {form}" for form, count in forms.items()
    )


def _recipe_forms(task: Task) -> Counter[str]:
    """Of what the recipe makes of its main field, in each view."""
    if not task.work.decoded:
        return Counter()
    batch = next(iter(TimedLoader(replace(task, batch_size=1, settings={"threads": 1}))))
    made = batch.get(task.work.decoded[0].name, [])
    views = made if isinstance(made, list) else [made]
    return Counter(_form(view) for view in views if hasattr(view, "dtype") and view.ndim > 1)


def _samples_an_epoch(batches: UsersBatches, most: int) -> int | None:
    """Counted, if that takes no longer than an epoch of the benchmark's."""
    stated = length_of(getattr(batches.loader, "sampler", None))
    if stated is not None and stated > most:
        return stated
    count = 0
    for batch in batches:
        heartbeat()
        if (count := count + batch[COUNT]) > most:
            return None
    return count


def compare(task: Task) -> dict[str, Any]:
    batches, notes = UsersBatches(task.baseline), [UNCHECKED]
    expected = task.dataset.manifest.splits[task.dataset.split]
    theirs = Counter(map(_form, next(iter(batches))[DELIVERED]))
    if (ours := _recipe_forms(task)) - theirs:
        large = Counter({form: count for form, count in theirs.items() if not form.endswith("[]")})
        notes.append(f"{OTHER_WORK} {_listed(large or theirs)}, and the recipe {_listed(ours)}")
    count = _samples_an_epoch(batches, 2 * len(task.samples))
    if count is not None and count != expected and not task.samples.frames:
        notes.append(f"an epoch of it has {count:,} samples, and the split here {expected:,}")
    return {"least_db": None, "note": "; ".join(notes)}
