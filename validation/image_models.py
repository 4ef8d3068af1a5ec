"""The image networks of more_models.csv as weightless ONNX graphs, in the form that PyTorch exports."""

import math
from collections.abc import Sequence

import onnx

from validation.architectures import Builder

_GOOGLENET_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)  # fmt: skip
# The expansion, channels, blocks, stride and window of each stage.
_MOBILENET_V2_STAGES = (
    (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3), (6, 96, 3, 1, 3), (6, 160, 3, 2, 3),
    (6, 320, 1, 1, 3),
)  # fmt: skip
_EFFICIENTNET_B0_STAGES = (
    (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3), (6, 112, 3, 1, 5), (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
)  # fmt: skip


class _Network(Builder):
    """Knows the channels of each image. Batch norms are folded into the convolutions, as the exporter does."""

    def __init__(self, activation: str = "Relu") -> None:
        super().__init__()
        self.activation, self.channels = activation, {"image": 3}

    def sized(self, x: str, channels: int) -> str:
        self.channels[x] = channels
        return x

    def layer(
        self, x: str, outputs: int, window: int | tuple[int, int] = 1, stride: int = 1, *, padded: bool = True,
        groups: int = 1, activated: bool = True,
    ) -> str:  # fmt: skip
        kernel = [window] * 2 if isinstance(window, int) else list(window)
        pads = [size // 2 * padded for size in kernel] * 2
        w, bias = self.weight(outputs, self.channels[x] // groups, *kernel), self.weight(outputs)
        y = self.op("Conv", x, w, bias, kernel_shape=kernel, strides=[stride] * 2, pads=pads, group=groups)
        return self.sized(self._activated(y) if activated else y, outputs)

    def _activated(self, x: str) -> str:
        if self.activation == "Silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        return self.op("Clip", x, 0.0, 6.0) if self.activation == "Relu6" else self.op("Relu", x)

    def layers(self, x: str, *sizes: tuple[int, int | tuple[int, int]]) -> str:
        for outputs, window in sizes:
            x = self.layer(x, outputs, window)
        return x

    def depthwise(self, x: str, window: int = 3, stride: int = 1, activated: bool = True) -> str:
        return self.layer(x, self.channels[x], window, stride, groups=self.channels[x], activated=activated)

    def pool(self, kind: str, x: str, size: int, stride: int, pad: int = 0, **options: int) -> str:
        y = self.op(kind, x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4, **options)
        return self.sized(y, self.channels[x])

    def concat(self, *parts: str) -> str:
        return self.sized(self.op("Concat", *parts, axis=1), sum(self.channels[part] for part in parts))

    def classifier(self, name: str, x: str, size: int = 224) -> onnx.ModelProto:
        y = self.gemm(self.op("Flatten", self.op("GlobalAveragePool", x)), self.channels[x], 1000)
        return self.model(name, {"image": ["batch", 3, size, size]}, y)


def googlenet() -> onnx.ModelProto:
    """As in torchvision, whose third branch has a window of 3 where the paper has 5."""
    n = _Network()
    x = n.layers(n.pool("MaxPool", n.layer("image", 64, 7, 2), 3, 2, ceil_mode=1), (64, 1), (192, 3))
    for window, stage in zip((3, 3, 2), _GOOGLENET_STAGES):
        x = n.pool("MaxPool", x, window, 2, ceil_mode=1)
        for first, second_in, second, third_in, third, pooled in stage:
            x = n.concat(
                n.layer(x, first),
                n.layers(x, (second_in, 1), (second, 3)),
                n.layers(x, (third_in, 1), (third, 3)),
                n.layer(n.pool("MaxPool", x, 3, 1, 1, ceil_mode=1), pooled),
            )
    return n.classifier("googlenet", x)


def inception_v3() -> onnx.ModelProto:
    n, row, column = _Network(), (1, 7), (7, 1)

    def pooled(x: str, outputs: int) -> str:
        return n.layer(n.pool("AveragePool", x, 3, 1, 1, count_include_pad=1), outputs)

    def halved(x: str, outputs: int) -> str:
        return n.layer(x, outputs, 3, 2, padded=False)

    def forked(x: str) -> list[str]:
        return [n.layer(x, 384, (1, 3)), n.layer(x, 384, (3, 1))]

    x = n.pool("MaxPool", n.layer(n.layer(halved("image", 32), 32, 3, padded=False), 64, 3), 3, 2)
    x = n.pool("MaxPool", n.layer(n.layer(x, 80), 192, 3, padded=False), 3, 2)
    for width in (32, 64, 64):
        branches = n.layer(x, 64), n.layers(x, (48, 1), (64, 5)), n.layers(x, (64, 1), (96, 3), (96, 3))
        x = n.concat(*branches, pooled(x, width))
    x = n.concat(halved(x, 384), halved(n.layers(x, (64, 1), (96, 3)), 96), n.pool("MaxPool", x, 3, 2))
    for width in (128, 160, 160, 192):
        x = n.concat(
            n.layer(x, 192),
            n.layers(x, (width, 1), (width, row), (192, column)),
            n.layers(x, (width, 1), (width, column), (width, row), (width, column), (192, row)),
            pooled(x, 192),
        )
    x = n.concat(
        halved(n.layer(x, 192), 320),
        halved(n.layers(x, (192, 1), (192, row), (192, column)), 192),
        n.pool("MaxPool", x, 3, 2),
    )
    for _ in range(2):
        x = n.concat(
            n.layer(x, 320), *forked(n.layer(x, 384)), *forked(n.layers(x, (448, 1), (384, 3))), pooled(x, 192)
        )
    return n.classifier("inception_v3", x, 299)


def mobilenet_v1() -> onnx.ModelProto:
    n = _Network()
    x = n.layer(n.depthwise(n.layer("image", 32, 3, 2)), 64)
    for width, blocks in ((128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(blocks):
            x = n.layer(n.depthwise(x, stride=1 if block else 2), width)
    return n.classifier("mobilenet_v1", x)


def _inverted_residuals(name: str, activation: str, stages: Sequence[Sequence[int]], excite: bool) -> onnx.ModelProto:
    n = _Network(activation)
    x = n.layer("image", 32, 3, 2)
    for expansion, width, blocks, stride, window in stages:
        for block in range(blocks):
            wide = n.channels[x] * expansion
            y = n.depthwise(n.layer(x, wide) if expansion > 1 else x, window, 1 if block else stride)
            if excite:
                squeezed = n.layer(n.sized(n.op("GlobalAveragePool", y), wide), n.channels[x] // 4)
                y = n.sized(n.op("Mul", y, n.op("Sigmoid", n.layer(squeezed, wide, activated=False))), wide)
            y = n.layer(y, width, activated=False)
            x = n.sized(n.op("Add", x, y), width) if block else y
    return n.classifier(name, n.layer(x, 1280))


def mobilenet_v2() -> onnx.ModelProto:
    return _inverted_residuals("mobilenet_v2", "Relu6", _MOBILENET_V2_STAGES, excite=False)


def efficientnet_b0() -> onnx.ModelProto:
    return _inverted_residuals("efficientnet_b0", "Silu", _EFFICIENTNET_B0_STAGES, excite=True)


def shufflenet_v2() -> onnx.ModelProto:
    """Of width 1.0."""
    n = _Network()
    x = n.pool("MaxPool", n.layer("image", 24, 3, 2), 3, 2, 1)
    for half, blocks, size in ((58, 4, 28), (116, 8, 14), (232, 4, 7)):
        for block in range(blocks):
            if block:
                kept, x = (n.sized(n.op("Slice", x, [start], [start + half], [1]), half) for start in (0, half))
            else:
                kept = n.layer(n.depthwise(x, stride=2, activated=False), half)
            y = n.layer(n.depthwise(n.layer(x, half), stride=1 if block else 2, activated=False), half)
            y = n.op("Transpose", n.op("Reshape", n.concat(kept, y), [0, 2, half, size, size]), perm=[0, 2, 1, 3, 4])
            x = n.sized(n.op("Reshape", y, [0, -1, size, size]), 2 * half)
    return n.classifier("shufflenet_v2", n.layer(x, 1024))


def unet() -> onnx.ModelProto:
    """That of milesial/Pytorch-UNet, with transposed convolutions and one class, for images of 572 x 572."""
    n, skips = _Network(), []
    x = n.layers("image", (64, 3), (64, 3))
    for level in range(4):
        skips.append((x, 572 >> level))
        x = n.layers(n.pool("MaxPool", x, 2, 2), (128 << level, 3), (128 << level, 3))
    for skip, size in reversed(skips):
        width = n.channels[skip]
        w, bias = n.weight(2 * width, width, 2, 2), n.weight(width)
        x = n.op("ConvTranspose", x, w, bias, kernel_shape=[2, 2], strides=[2, 2])
        x = n.op("Pad", x, [0, 0, 0, 0, 0, 0, 1, 1]) if size % 2 else x
        x = n.layers(n.concat(skip, n.sized(x, width)), (width, 3), (width, 3))
    return n.model("unet", {"image": ["batch", 3, 572, 572]}, n.layer(x, 1, activated=False))


def vit_b16() -> onnx.ModelProto:
    """As in timm, with one product for queries, keys and values."""
    n, width, heads = _Network(), 768, 12
    x = n.op("Reshape", n.layer("image", width, 16, 16, padded=False, activated=False), [0, width, -1])
    token_shape = n.op("Concat", n.op("Shape", "image", end=1), [1, width], axis=0)
    token = n.op("Expand", n.weight(1, 1, width), token_shape)
    x = n.op("Add", n.op("Concat", token, n.op("Transpose", x, perm=[0, 2, 1]), axis=1), n.weight(1, 197, width))
    for _ in range(12):
        y = n.op("Reshape", n.linear(n.layer_norm(x, width), width, 3 * width), [0, 0, 3, heads, -1])
        y = n.op("Transpose", y, perm=[2, 0, 3, 1, 4])
        q, k, v = (n.op("Gather", y, part) for part in range(3))
        scores = n.op("Mul", n.op("MatMul", q, n.op("Transpose", k, perm=[0, 1, 3, 2])), math.sqrt(heads / width))
        y = n.op("Transpose", n.op("MatMul", n.op("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        x = n.op("Add", x, n.linear(n.op("Reshape", y, [0, 0, width]), width, width))
        y = n.gelu(n.linear(n.layer_norm(x, width), width, 4 * width))
        x = n.op("Add", x, n.linear(y, 4 * width, width))
    y = n.gemm(n.op("Gather", n.layer_norm(x, width), 0, axis=1), width, 1000)
    return n.model("vit_b16", {"image": ["batch", 3, 224, 224]}, y)
