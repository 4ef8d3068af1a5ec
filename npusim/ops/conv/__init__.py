"""Convolution and pooling."""

from npusim.ops.conv.convolution import conv2d
from npusim.ops.conv.filters import BatchNorm, Filter, pack_filter
from npusim.ops.conv.pooling import avg_pool2d, max_pool2d

__all__ = ["BatchNorm", "Filter", "avg_pool2d", "conv2d", "max_pool2d", "pack_filter"]
