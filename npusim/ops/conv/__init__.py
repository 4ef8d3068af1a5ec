"""Convolution and pooling, on images in NCHW, NHWC or NC1HWC0.

Padding is "VALID", "SAME", "SAME_LOWER", a number, (vertical, horizontal) or (top, bottom, left, right). Work on
constants, such as `pack_filter` or folding a batch norm, takes no time on the chip. Small groups are joined with zeros
between them, so a depthwise convolution uses a sixteenth of the cube, as on a card. For a first layer of up to four
channels, convert the input with `trans_data(..., c0=4)` and pack the weights with `small_channel=True`.
"""

from npusim.ops.conv.convolution import conv2d
from npusim.ops.conv.filters import BatchNorm, Filter, pack_filter
from npusim.ops.conv.pooling import avg_pool2d, max_pool2d

__all__ = ["BatchNorm", "Filter", "avg_pool2d", "conv2d", "max_pool2d", "pack_filter"]
