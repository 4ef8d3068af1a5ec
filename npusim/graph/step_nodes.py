"""Appends the nodes that all layers of a language model are made of."""

from npusim.graph.batching import BatchStep
from npusim.graph.config import ACTIVATIONS
from npusim.graph.ir import Attribute, GraphTensor, Node, PackedMatrix, Shape, vector_node
from npusim.graph.schemes import Scheme
from npusim.graph.shard import Linear, Mlp, Shard
from npusim.isa.dtypes import DataType
from npusim.ops.matmul.operands import Nz


class StepNodes:
    """Builds the nodes of one micro-batch, on a card of one stage. Only their shapes and types matter."""

    def __init__(self, shard: Shard, step: BatchStep, stage: int, micro_batch: int, nodes: list[Node]) -> None:
        self.shard, self.model, self.settings, self.step = shard, shard.model, shard.settings, step
        self.stage, self.micro_batch, self.nodes, self.dtype = stage, micro_batch, nodes, shard.settings.float_type
        self.weights: dict[str, GraphTensor] = {}  # of the present layer, which the micro-batches share

    def mlp(self, mlp: Mlp, x: GraphTensor, groups: tuple[int, ...] = ()) -> GraphTensor:
        x = self._gate(mlp.down.name.replace("down_proj", "act_fn"), self.linear(mlp.gate_up, x, groups))
        return self.linear(mlp.down, x, groups)

    def linear(self, linear: Linear, x: GraphTensor, groups: tuple[int, ...] = ()) -> GraphTensor:
        """`groups` has the rows of each expert that is in use. The weights of the others are not read."""
        name, scheme = linear.name, linear.scheme
        if scheme and scheme.activations == "mixed":
            scheme = scheme._replace(activations="dynamic" if self.step.prompts else "static")
        op = self.shard.operator(linear, x.shape[0])
        stored = self.shard.stored(linear._replace(scheme=scheme, experts=len(groups)), op)
        if op == "digit_matmul":
            b = stored["b"]
            b.shape, b.packing = Nz.stored_shape(b.shape, DataType(b.dtype).per_block), PackedMatrix(b.shape)
        inputs = {role: self.weights.setdefault(f"{name}.{role}{y.shape}", y) for role, y in stored.items()}
        inputs = self._activations(name, scheme, x) | inputs
        how: dict[str, Attribute] = {"group_sizes": groups} if groups else {}
        if op == "matmul":
            how |= {"transpose_b": True, "out_dtype": self.dtype}
        elif scheme and scheme.group_size:
            how["scale_rows"] = scheme.group_size
        static = scheme is not None and scheme.activations == "static"
        fuses_bias = op == "matmul" and (self.settings.fuse_matmul or static)
        bias = None if fuses_bias else inputs.pop("bias", None)
        y = self.emit(op, name, "GroupedMatmul" if groups else "MatMul", inputs, (x.shape[0], linear.columns), **how)
        return self.vector(f"{name}.bias", "Add", "add", y, bias) if bias else y

    def _activations(self, name: str, scheme: Scheme | None, x: GraphTensor) -> dict[str, GraphTensor]:
        """Return the operands that a product takes in place of x."""
        rows, depth = x.shape
        if scheme is None or scheme.activations == "float":
            if scheme and scheme.reordered:
                inputs = {"x": x, "indices": self.weight(f"{name}.order", (depth,), "int32")}
                x = self.emit("gather", f"{name}.reorder", "Gather", inputs, x.shape, axis=1)
            return {"a": x}
        if scheme.activations == "static":
            return {"a": self.quantize(name, x)}
        a, token_scale = GraphTensor(name, x.shape, "int8"), GraphTensor(name, (rows,), "float32")
        self.append(vector_node(f"{name}.quantize", "DynamicQuant", "dynamic_quant", [x], [a, token_scale]))
        return {"a": a, "token_scale": token_scale}

    def _gate(self, name: str, x: GraphTensor) -> GraphTensor:
        """The first half of the columns, after the activation, multiplies the second."""
        rows, half = x.shape[0], x.shape[1] // 2
        function, keywords = ACTIVATIONS[self.model.hidden_act]
        if self.settings.fuse_elementwise and function == "silu":
            return self.vector(name, "SwiGlu", "swiglu", x, shape=(rows, half))
        gate, value = (self.columns(f"{name}.split", "Slice", x, start, half) for start in (0, half))
        gate = self.vector(name, function.title().replace("_", ""), function, gate, shape=gate.shape, **keywords)
        return self.vector(f"{name}.mul", "Mul", "mul", gate, value)

    def columns(
        self, name: str, op_type: str, x: GraphTensor, start: int, count: int, shape: Shape = ()
    ) -> GraphTensor:
        where: dict[str, Attribute] = {"shape": (x.shape[0], count), "strides": (x.shape[1], 1), "offset": start}
        y = GraphTensor(name, shape or (x.shape[0], count), self.dtype)
        return self.append(Node("as_strided", name, [op_type], {"x": x}, [y], where)).output

    def view(self, x: GraphTensor, shape: Shape) -> GraphTensor:
        return self.append(Node("view", x.name, ["Reshape"], {"x": x}, [GraphTensor(x.name, shape, x.dtype)])).output

    def weight(self, name: str, shape: Shape, dtype: str = "") -> GraphTensor:
        return self.weights.setdefault(f"{name}{shape}", GraphTensor(name, shape, dtype or self.dtype, True))

    def vector(
        self, name: str, op_type: str, function: str, *inputs: GraphTensor, shape: Shape = (), **keywords: Attribute
    ) -> GraphTensor:
        y = GraphTensor(name, shape or inputs[0].shape, self.dtype)
        return self.append(vector_node(name, op_type, function, inputs, [y], **keywords)).output

    def emit(
        self, op: str, name: str, op_type: str, inputs: dict[str, GraphTensor], shape: Shape, /, **attributes: Attribute
    ) -> GraphTensor:
        return self.append(Node(op, name, [op_type], inputs, [GraphTensor(name, shape, self.dtype)], attributes)).output

    def rms_norm(self, name: str, x: GraphTensor) -> GraphTensor:
        return self.vector(name, "RmsNorm", "rms_norm", x, self.weight(name, x.shape[-1:]))

    def quantize(self, name: str, x: GraphTensor) -> GraphTensor:
        """Turn x into int8, with a fixed scale and offset for each column."""
        factors = [self.weight(f"{name}.input_{role}", x.shape[-1:]) for role in ("scale", "offset")]
        y = GraphTensor(name, x.shape, "int8")
        return self.append(vector_node(f"{name}.quantize", "AscendQuant", "quantize", [x, *factors], [y])).output

    def collective(
        self, op: str, name: str, x: GraphTensor, cards: int, shape: Shape = (), **how: Attribute
    ) -> GraphTensor:
        """Among the stage's first so many cards. Without a `shape`, it works in place."""
        if cards == 1:
            return x
        outputs = [GraphTensor(name, shape, x.dtype)] if shape else []
        group = tuple(self.shard.parallelism.cards(self.stage, cards))
        self.append(Node(op, f"{name}.{op}", [op.title().replace("_", "")], {"x": x}, outputs, how, cards=group))
        return outputs[0] if outputs else x

    def append(self, node: Node) -> Node:
        node.micro_batch = self.micro_batch
        self.nodes.append(node)
        return node
