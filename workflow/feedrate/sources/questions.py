"""The error for a source that can be read in several ways, with the options that settle it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from feedrate.errors import FeedrateError, quoted

Options = Mapping[str, Any]


class Question(FeedrateError):
    """`answers` has the source options for each way to go on, by what it does."""

    def __init__(self, saw: str, answers: Mapping[str, Options]) -> None:
        super().__init__(saw, answers)
        self.saw, self.answers = saw, answers

    def __str__(self) -> str:
        return self.about("...", {})

    def about(self, source: object, given: Options) -> str:
        lines = [f"source {quoted(source)}: {self.saw} Choose what to give as source:"]
        for meaning, options in self.answers.items():
            value = as_yaml({"path": str(source), **given, **options})
            lines += [f"  {meaning}:", f"    {shlex.quote(f'source={value}')}"]
        return "\n".join(lines)


@contextmanager
def asking_about(source: object, kind: str, given: Options) -> Iterator[None]:
    """Completes a question's options with those that the user gave, so that each can be pasted."""
    try:
        yield
    except Question as question:
        stated = {**({} if kind == "auto" else {"kind": kind}), **given}
        raise FeedrateError(question.about(source, stated)) from None


def as_yaml(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{as_yaml(k)}: {as_yaml(v)}" for k, v in value.items() if v is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z_./][\w./-]*", value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
