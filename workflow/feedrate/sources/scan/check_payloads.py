"""Reads, checks and hashes the payloads of listed records."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import xxhash

from feedrate import limits
from feedrate.durable import checksum
from feedrate.errors import BadSample, quoted
from feedrate.media import images, video
from feedrate.records.fields import CLIPS, IMAGE_MEDIA, Field
from feedrate.records.roles import is_named_mask, may_become_rgb
from feedrate.sequences import batched, in_order
from feedrate.sources.reading import IMAGE, VIDEO
from feedrate.sources.scan.inventory import STAGING, Inventory, ListedRecord
from feedrate.sources.scan.known_payloads import GoodPayload, KnownPayloads
from feedrate.sources.scan.staging import PayloadRef, check_media, read_part
from feedrate.storage import AT_ONCE, S3Path, locate

_CHECKS_VERSION = 1  # raise it when a payload that was good may now be bad
_RECORDS_PER_TASK = 32  # handing a tiny image to a thread costs more than checking it


# By field: a good payload, or why it is bad. It has none that the join must convert first.
RecordCheck = dict[str, GoodPayload | str]


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # a staged payload has no path
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_bad(check: RecordCheck) -> bool:
    return str in map(type, check.values())


class PayloadChecker:
    def __init__(self, inventory: Inventory, threads: int) -> None:
        self._known = KnownPayloads(inventory.known)
        self._schema, self._prefix = inventory.schema, inventory.prefix
        self._staging, self._threads = inventory.work / STAGING, threads
        root = locate(inventory.root)
        self._s3_root = root if isinstance(root, S3Path) else None
        self._fields = {field.name: field for field in self._schema.fields}
        has_image = IMAGE in self._fields and self._schema.content != CLIPS
        self._masks = {name for name in self._fields if has_image and is_named_mask(name)}
        self._rgb_fields = {
            f.name for f in self._schema.payloads if may_become_rgb(self._schema, f)
        }

    def check_all(self, records: Iterable[ListedRecord], count: int) -> Iterator[RecordCheck]:
        """A check for each of about `count` records, in their order."""
        threads = self._threads
        per_task = max(1, min(_RECORDS_PER_TASK, count // (4 * threads)))
        if self._s3_root:
            per_task, threads = 1, max(threads, AT_ONCE)
        tasks = batched(records, per_task)
        for checks in in_order(lambda task: [*map(self._check, task)], tasks, threads):
            yield from checks

    def _check(self, record: ListedRecord) -> RecordCheck:
        check: RecordCheck = {}
        total = 0
        for key, value in record.values.items():
            if not isinstance(value, list):
                continue
            field, payload = self._fields[key], PayloadRef(*value)
            try:
                if field.kind == "array" and field.shape is None and payload.dtype:
                    if payload.path:  # the join gives it a header, and must be able to read it
                        self._read(payload)
                    continue
                known = self._key(field, value, record)
                good = self._known.get(known) or self._check_payload(field, payload, record)
                check[key] = good = good if good.key == known else good._replace(key=known)
                limits.check_sample(total := total + good.size)
            except BadSample as error:
                check[key] = self._reason(record.name, key, payload, error)
                if self._schema.content != CLIPS:  # a frame keeps its other modalities
                    break
        return check

    def _key(self, field: Field, listed: list[Any], record: ListedRecord) -> int:
        """All that the result of a payload's check depends on, or 0 if that cannot be told."""
        if not (stamp := record.stamp or _stamp(listed[0])):
            return 0
        image = 1
        if field.name in self._masks and isinstance(beside := record.values.get(IMAGE), list):
            image = self._key(self._fields[IMAGE], beside, record)
        how = (_CHECKS_VERSION, field.kind, field.media, field.name in self._rgb_fields, image)
        return image and xxhash.xxh3_64_intdigest(ascii((how, listed, stamp)).encode())

    def _check_payload(
        self, field: Field, payload: PayloadRef, record: ListedRecord
    ) -> GoodPayload:
        data, media, rgb_issue = self._read(payload), "npy", None
        if payload.expect == VIDEO:
            media, frames = video.check_video(data)
            return GoodPayload(len(data), checksum(data), media, None, frames)
        if field.kind == "bytes":
            stated = payload.media or (field.media[0] if field.media else "")
            media, issue = check_media(data, payload.expect, stated, payload.dimensions)
            if field.name in self._rgb_fields and media in IMAGE_MEDIA:
                decoded = payload.expect or data.startswith(b"\xff\xd8")
                rgb_issue = issue if decoded else images.check(data).rgb_issue
            elif field.name in self._masks and payload.expect == IMAGE:
                rgb_issue = self._mask_issue(data, record.values.get(IMAGE))
        return GoodPayload(len(data), checksum(data), media, rgb_issue)

    def _mask_issue(self, data: bytes, listed_image: Any) -> str:
        """Raises unless it has the size of its image."""
        from feedrate.media import masks
        from feedrate.media.decoding import open_stored

        mask, turn = open_stored(data)
        if isinstance(listed_image, list) and (image := PayloadRef(*listed_image)).expect == IMAGE:
            stored = self._read(image)
            with suppress(OSError):  # a broken image is reported as that
                if (own := turn.upright_size(*mask.size)) != (size := images.upright_size(stored)):
                    raise BadSample("{} × {}, but its image is {} × {}".format(*own, *size))
        return masks.HAS_COLOURS if masks.class_numbers(mask) is None else ""

    def _read(self, payload: PayloadRef) -> bytes:
        if not self._s3_root:
            return read_part(payload.path or self._staging, payload.offset, payload.size)
        try:
            return (self._s3_root / payload.path.removeprefix(self._prefix)).read_bytes()
        except OSError as error:
            raise BadSample(f"cannot be read: {error.strerror}") from None

    def _reason(self, record: str, key: str, payload: PayloadRef, error: BadSample) -> str:
        """It names the file or the field, where the record's name does not tell which."""
        file = payload.path.removeprefix(self._prefix) if payload.offset is None else ""
        if len(self._schema.payloads) > 1 and not record.endswith(file or key):
            return f"{quoted(file or key)}: {error}"
        return str(error)
