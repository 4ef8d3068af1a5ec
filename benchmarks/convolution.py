"""CPU time of simulating the layers of ResNet-50 on the 310P, timing only, in yardsticks."""

import sys
import time

from yardstick import yardstick

import npusim
from npusim.ops import conv
from npusim.runtime.arrays import HostArray

TARGET_YARDSTICKS = 14


def layer(x: HostArray, filters: int, kernel: int, stride: int = 1, **fused: str | HostArray) -> HostArray:
    w = npusim.placeholder((filters, x.shape[1] * x.shape[4], kernel, kernel))
    packed = conv.pack_filter(w, small_channel=x.shape[4] == 4)
    return conv.conv2d(x, packed, npusim.placeholder(filters), stride=stride, padding=kernel // 2, **fused)


def resnet_50(batch: int) -> None:
    x = conv.max_pool2d(layer(npusim.placeholder((batch, 1, 224, 224, 4)), 64, 7, 2, activation="relu"), 3, 2, 1)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            shortcut = x if block else layer(x, 4 * width, 1, stride)
            x = layer(layer(x, width, 1, activation="relu"), width, 3, stride, activation="relu")
            x = layer(x, 4 * width, 1, residual=shortcut, activation="relu")
    conv.avg_pool2d(x)


def main() -> int:
    unit, worst = yardstick(), 0.0
    for batch in (1, 8, 64):
        began = time.process_time()
        with npusim.Device("310p3", timing_only=True):
            resnet_50(batch)
        yardsticks = (time.process_time() - began) / unit
        worst = max(worst, yardsticks)
        print(f"batch {batch}: {yardsticks:.1f} yardsticks of {unit:.3f} s; the target is {TARGET_YARDSTICKS}")
    return int(worst > TARGET_YARDSTICKS)


if __name__ == "__main__":
    sys.exit(main())
