"""`train` and `eval` in TensorFlow's operators."""

import math
from functools import partial
from typing import Any

import tensorflow as tf

from feedrate.plugins import Task, picture

_TRIES = 10
_RATIOS = (1, 2, 4, 8)
# TensorFlow ignores EXIF. This is its entry for an orientation other than upright, in both byte
# orders. In RE2, \C is any byte.
_TURNED = (
    r"\C*(\x01\x12\x00[\x03\x04]\x00\x00\x00\x01\x00[\x02-\x08]"
    r"|\x12\x01[\x03\x04]\x00\x01\x00\x00\x00[\x02-\x08])\C*"
)
# A PNG's header has its bit depth at 24, and then its colour type.
_DEEP_OR_CLEAR = r"\C{24}(\x10|\C[\x04\x06])\C*|\C*tRNS\C*"
_EXIF_STARTS_WITHIN, _SEGMENT = 1 << 12, 1 << 16


def _random_crop(size: Any, seed: Any) -> tuple[Any, Any, Any]:
    """All tries at once. `sample_distorted_bounding_box` draws from another distribution."""
    draws = tf.random.stateless_uniform([3, _TRIES], tf.stack([seed, 0]))
    areas, aspects, rest = tf.unstack(draws)
    whole = tf.cast(size, tf.float32)
    side = tf.sqrt(tf.reduce_prod(whole) * (0.08 + 0.92 * areas))
    stretch = tf.exp((aspects - 0.5) * math.log(4 / 3))
    tries = tf.round(tf.stack([side / stretch, side * stretch], 1))
    fitting = tf.reduce_all((tries > 0) & (tries <= whole), 1)
    last_resort = tf.minimum(whole, tf.round(tf.reverse(whole, [0]) * (4 / 3)))
    found = tf.reduce_any(fitting)
    extent = tf.where(found, tf.gather(tries, tf.argmax(fitting)), last_resort)
    corner = tf.where(found, rest[:2] * (whole - extent + 1), (whole - extent) / 2)
    return tf.cast(corner, tf.int32), tf.cast(extent, tf.int32), rest[2] < 0.5


def _centre_crop(size: Any) -> tuple[Any, Any, Any]:
    extent = tf.fill([2], tf.maximum(1, tf.reduce_min(size) * 7 // 8))
    return (size - extent) // 2, extent, tf.constant(False)


def _resized(side: int, pixels: Any, offset: Any, extent: Any) -> Any:
    """What `tf.image.resize(antialias=True)` runs, which also takes a box between pixels."""
    scale = side / tf.cast(extent, tf.float32)
    made = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None],
        size=[side, side],
        scale=scale,
        translation=-offset * scale,
        kernel_type="triangle",
    )
    return tf.cast(made[0], tf.uint8)


def _jpeg_part(side: int, data: Any, corner: Any, extent: Any, ratio: int) -> Any:
    start, stop = corner // ratio, (corner + extent + ratio - 1) // ratio
    window = tf.concat([start, stop - start], 0)
    pixels = tf.io.decode_and_crop_jpeg(data, window, 3, ratio, dct_method="INTEGER_ACCURATE")
    offset = tf.cast(corner % ratio, tf.float32) / ratio
    return _resized(side, pixels, offset, tf.cast(extent, tf.float32) / ratio)


def _starts_with(data: Any, start: bytes) -> Any:
    return tf.strings.substr(data, 0, len(start)) == start


def _is_plain_jpeg(data: Any) -> Any:
    def upright() -> Any:
        head = tf.strings.substr(data, 0, _EXIF_STARTS_WITHIN + _SEGMENT)
        return ~tf.strings.regex_full_match(head, _TURNED)

    head = tf.strings.substr(data, 0, _EXIF_STARTS_WITHIN)
    has_exif = tf.strings.regex_full_match(head, r"\C*Exif\x00\x00\C*")
    return _starts_with(head, b"\xff\xd8\xff") & tf.cond(has_exif, upright, lambda: True)


def _whole(data: Any) -> Any:
    """Pillow takes what TensorFlow would not decode, not turn upright, or leave blank."""
    plain_png = _starts_with(data, b"\x89PNG") & ~tf.strings.regex_full_match(data, _TURNED)
    plain_png &= ~tf.strings.regex_full_match(data, _DEEP_OR_CLEAR)
    pixels = tf.cond(
        plain_png,
        lambda: tf.io.decode_png(data, 3),
        lambda: tf.numpy_function(picture, [data], tf.uint8, stateful=False),
    )
    return tf.ensure_shape(pixels, [None, None, 3])


def cropped(task: Task, data: Any, seed: Any) -> tuple[Any, Any]:
    """The pixels, and the crop as the check takes it."""
    choose = partial(_random_crop, seed=seed) if task.workload == "train" else _centre_crop

    def from_jpeg() -> tuple[Any, ...]:
        corner, extent, flip = choose(tf.image.extract_jpeg_shape(data)[:2])
        ratios = _RATIOS if task.settings["scaled_decoding"] else _RATIOS[:1]
        parts = [partial(_jpeg_part, task.size, data, corner, extent, ratio) for ratio in ratios]
        covered = tf.reduce_min(extent) >= [task.size * ratio for ratio in _RATIOS[1:]]
        pixels = tf.switch_case(tf.reduce_sum(tf.cast(covered, tf.int32)), parts)
        return pixels, corner, extent, flip

    def from_other() -> tuple[Any, ...]:
        whole = _whole(data)
        corner, extent, flip = choose(tf.shape(whole)[:2])
        part = tf.slice(whole, tf.concat([corner, [0]], 0), tf.concat([extent, [3]], 0))
        return _resized(task.size, part, 0.0, extent), corner, extent, flip

    pixels, corner, extent, flip = tf.cond(_is_plain_jpeg(data), from_jpeg, from_other)
    pixels = tf.cond(flip, lambda: tf.reverse(pixels, [1]), lambda: pixels)
    return pixels, tf.concat([corner[::-1], extent[::-1], [tf.cast(flip, tf.int32)]], 0)
