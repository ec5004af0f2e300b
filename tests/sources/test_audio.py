from collections import Counter

import numpy as np
import pytest
import soundfile

import feedrate
from examples import audio
from feedrate.errors import FeedrateError
from making import convert, public_data, records, skipped, take, write_files


def test_stereo_and_mono_at_mixed_rates_are_stored_unchanged(source, out, format):
    audio.make(source)
    dataset = feedrate.open(convert(take(source, out)[0], format, out))
    assert {r["name"]: (r["audio"], dataset.classes[r["label"]]) for r in dataset} == {
        str(path.relative_to(source)): (path.read_bytes(), path.parent.name)
        for path in source.glob("*/*")
    }


def test_broken_audio_is_listed_with_the_reason(source, out):
    wave = np.random.default_rng(0).uniform(-1, 1, 20_000)
    for name in ("good.wav", "good.flac"):
        soundfile.write(source / name, wave, 8000)
    soundfile.write(source / "silent.wav", wave[:0], 8000)
    wav, flac = ((source / name).read_bytes() for name in ("good.wav", "good.flac"))
    piped = wav[:40] + b"\xff" * 4 + wav[44:]
    files = {"cut.wav": wav[:9000], "cut.flac": flac[:9000], "text.wav": b"hello", "empty.wav": b""}
    write_files(source, files | {"piped.wav": piped, "notes.txt": b""})
    table, _, spooled = take(source, out, max_bad_percent=100)
    assert sorted(records(table)) == ["good.flac", "good.wav", "piped.wav"]
    reasons = skipped(out)
    assert (spooled.bad, spooled.ignored) == (5, 1) and "FLAC" in reasons["cut.flac"]
    assert (reasons["cut.wav"], reasons["silent.wav"]) == (
        "a truncated WAV",
        "audio with no frames",
    )
    with pytest.raises(FeedrateError, match=r'\.(wav|flac)" in .*on_bad_sample=skip'):
        take(source, out, on_bad_sample="fail")


def test_spoken_digits_get_their_labels_from_the_pattern_that_is_suggested(out):
    table, reading, _ = take(public_data("spoken-digits"), out)
    assert len(table) == 300 and not table.schema.label
    pattern = reading.notes[-1].split("'")[1]
    found = records(take(public_data("spoken-digits"), out, label_pattern=pattern)[0])
    assert all(record["label"] == int(name[0]) for name, record in found.items())
    assert Counter(record["label"] for record in found.values()) == dict.fromkeys(range(10), 30)
