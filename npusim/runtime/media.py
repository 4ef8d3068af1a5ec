"""Images on their way into a model: DVPP decodes and resizes them, and AIPP converts them. See docs/models.md.

These tasks take the time of the chip's rates, and compute no pixels.
"""

import math
from collections.abc import Sequence

import numpy as np

from npusim.errors import InputError
from npusim.runtime.dispatch import Activity
from npusim.runtime.streams import Stream

MAX_SIDE = 16384
_YUV_BYTES = 1.5  # of a pixel in YUV420, the format that decoders write
_MODEL_BYTES = 8  # of a pixel as the first convolution reads it: four channels of float16


def pixels_of(size: Sequence[int]) -> int:
    """`size` is a width and a height."""
    sides = np.asarray(size)
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or not 0 < sides.min() <= sides.max() <= MAX_SIDE:
        raise InputError(f"an image's size is a width and a height from 1 to {MAX_SIDE:,}, not {size!r}")
    return int(math.prod(sides.tolist()))


def decode_jpeg(stream: Stream, size: Sequence[int]) -> Activity:
    pixels = pixels_of(size)
    time_us = pixels / stream.chip.dvpp.jpeg_pixels_per_us
    return stream.occupy("jpeg_decoder", "decode JPEG", time_us, size_bytes=int(pixels * _YUV_BYTES))


def decode_video(stream: Stream, size: Sequence[int]) -> Activity:
    """Queue one frame of H.264 or H.265. The decoder also reads the frame before it."""
    pixels = pixels_of(size)
    time_us = pixels / stream.chip.dvpp.video_pixels_per_us
    return stream.occupy("video_decoder", "decode video", time_us, size_bytes=int(2 * pixels * _YUV_BYTES))


def resize(stream: Stream, size: Sequence[int], new_size: Sequence[int]) -> Activity:
    """The larger of the two images decides the time."""
    both = pixels_of(size), pixels_of(new_size)
    time_us = max(both) / stream.chip.dvpp.resize_pixels_per_us
    return stream.occupy("resizer", "resize", time_us, size_bytes=int(sum(both) * _YUV_BYTES))


def aipp(stream: Stream, size: Sequence[int], images: int = 1) -> Activity:
    """Convert colours and normalise. AIPP is a part of the AI cores, so it holds them all."""
    if not isinstance(images, int | np.integer) or images < 1:
        raise InputError(f"aipp takes at least one image, not {images!r}")
    chip, pixels = stream.chip, pixels_of(size) * images
    cycles = pixels / (chip.dvpp.aipp_pixels_per_cycle * chip.cube_cores)
    time_us = chip.launch.task_us + cycles / chip.clock_mhz
    return stream.occupy("aipp", "AIPP", time_us, chip.cube_cores, int(pixels * (_YUV_BYTES + _MODEL_BYTES)))
