"""What `loader.py` holds beside its loader. Only that file runs it."""

import time
from itertools import count
from typing import Any

import torch


def required_eval_function(function: str | None) -> str:
    if not function:
        raise ValueError(
            "training goes through your train_function, and nothing says how to match it on other "
            "splits. Run feedrate again with eval_function=module:function, or set EVAL_FUNCTION "
            'in this file to "/path/to/file.py:function".'
        )
    return function


def print_rate(loader: Any) -> None:
    sizes = (len(batch["index"]) for _ in count() for batch in loader)
    next(sizes)
    for seconds in (1, 4):  # the first is a warm-up
        start, samples = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            samples += next(sizes)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    print(f"{samples / (time.perf_counter() - start):,.0f} samples/s")
    sizes.close()
