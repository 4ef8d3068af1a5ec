"""ResNet, VGG and BERT as weightless ONNX graphs, built from their papers in the form that PyTorch exports."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

QWEN3_14B = {
    "model_type": "qwen3", "hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 40,
    "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
}  # fmt: skip
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3", "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
    "num_attention_heads": 128, "vocab_size": 129280, "n_routed_experts": 256, "num_experts_per_tok": 8,
    "dtype": "bfloat16",
}  # fmt: skip
_RESNET_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class Builder:
    """Collects nodes. With a seed, weights have random values; without, only shapes."""

    def __init__(self, seed: int | None = None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._random = None if seed is None else np.random.default_rng(seed)

    def op(self, kind: str, *inputs: ArrayLike, **attributes: float | Sequence[int]) -> str:
        """Inputs are names, or else the values of constants."""
        name = f"{kind}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        node = helper.make_node(kind, names, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return name

    def constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, f"constant_{len(self.initializers)}"))
        return str(self.initializers[-1].name)

    def weight(self, *shape: int, centre: float = 0, fan_in: int = 16) -> str:
        if self._random is None:
            return self.op("ConstantOfShape", shape)
        return self.constant(centre + self._random.uniform(-1, 1, shape) * math.sqrt(3 / fan_in))

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, batch_norm: bool = True) -> str:
        w = self.weight(outputs, inputs, size, size, fan_in=inputs * size * size)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        if not batch_norm:
            return self.op("Conv", x, w, self.weight(outputs), **window)
        statistics = [self.weight(outputs, centre=centre) for centre in (1, 0, 0, 1)]
        return self.op("BatchNormalization", self.op("Conv", x, w, **window), *statistics)

    def gemm(self, x: str, inputs: int, outputs: int) -> str:
        return self.op("Gemm", x, self.weight(outputs, inputs, fan_in=inputs), self.weight(outputs), transB=1)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op("Add", self.weight(outputs), self.op("MatMul", x, self.weight(inputs, outputs, fan_in=inputs)))

    def layer_norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.weight(width, centre=1), self.weight(width), epsilon=1e-12)

    def gelu(self, x: str) -> str:
        gate = self.op("Add", self.op("Erf", self.op("Div", x, math.sqrt(2))), 1.0)
        return self.op("Mul", self.op("Mul", x, gate), 0.5)

    def model(
        self, name: str, inputs: Mapping[str, Sequence[int | str]], *outputs: str, integers: bool = False
    ) -> onnx.ModelProto:
        kind = TensorProto.INT64 if integers else TensorProto.FLOAT
        given = [helper.make_tensor_value_info(x, kind, shape) for x, shape in inputs.items()]
        results = [helper.make_empty_tensor_value_info(y) for y in outputs]
        graph = helper.make_graph(self.nodes, name, given, results, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def resnet(depth: int) -> onnx.ModelProto:
    b, bottleneck, channels = Builder(), depth >= 50, 64
    x = b.op("Relu", b.conv("image", 3, channels, 7, 2))
    x = b.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(_RESNET_BLOCKS[depth]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            wide = width * (4 if bottleneck else 1)
            if bottleneck:
                y = b.op("Relu", b.conv(x, channels, width, 1))
                y = b.conv(b.op("Relu", b.conv(y, width, width, 3, stride)), width, wide, 1)
            else:
                y = b.conv(b.op("Relu", b.conv(x, channels, width, 3, stride)), width, wide, 3)
            shortcut = x if (channels, stride) == (wide, 1) else b.conv(x, channels, wide, 1, stride)
            x, channels = b.op("Relu", b.op("Add", y, shortcut)), wide
    x = b.gemm(b.op("Flatten", b.op("GlobalAveragePool", x)), channels, 1000)
    return b.model(f"resnet{depth}", {"image": ["batch", 3, 224, 224]}, x)


def vgg16() -> onnx.ModelProto:
    b, x, channels = Builder(), "image", 3
    for width, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            x, channels = b.op("Relu", b.conv(x, channels, width, 3, batch_norm=False)), width
        x = b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = b.op("Relu", b.gemm(b.op("Flatten", x), 512 * 7 * 7, 4096))
    x = b.gemm(b.op("Relu", b.gemm(x, 4096, 4096)), 4096, 1000)
    return b.model("vgg16", {"image": ["batch", 3, 224, 224]}, x)


def bert(
    layers: int = 12, width: int = 768, heads: int = 12, words: int = 30522, seed: int | None = None
) -> onnx.ModelProto:
    """With the head for question answering. The sizes `batch` and `sequence` are symbolic."""
    b, size = Builder(seed), width // heads
    positions = b.op("Slice", np.arange(512)[None], [0], b.op("Gather", b.op("Shape", "ids"), [1]), [1])
    x = b.op("Add", b.op("Gather", b.weight(words, width), "ids"), b.op("Gather", b.weight(2, width), "types"))
    x = b.layer_norm(b.op("Add", x, b.op("Gather", b.weight(512, width), positions)), width)
    mask = b.op("Cast", b.op("Unsqueeze", "mask", [1, 2]), to=TensorProto.FLOAT)
    mask = b.op("Mul", b.op("Sub", 1.0, mask), -10000.0)
    for _ in range(layers):
        q, k, v = (
            b.op("Transpose", b.op("Reshape", b.linear(x, width, width), [0, 0, heads, size]), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = b.op("Add", b.op("Div", b.op("MatMul", q, k), math.sqrt(size)), mask)
        y = b.op("Transpose", b.op("MatMul", b.op("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        x = b.layer_norm(b.op("Add", b.linear(b.op("Reshape", y, [0, 0, width]), width, width), x), width)
        y = b.gelu(b.linear(x, width, 4 * width))
        x = b.layer_norm(b.op("Add", b.linear(y, 4 * width, width), x), width)
    inputs = dict.fromkeys(("ids", "mask", "types"), ("batch", "sequence"))
    return b.model("bert", inputs, b.linear(x, width, 2), integers=True)
