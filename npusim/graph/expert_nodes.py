"""The nodes of a mixture of experts: gating, routing, the exchange between cards, the experts and their sum."""

from collections.abc import Generator

from npusim.graph.ir import Attribute, GraphTensor, Node
from npusim.graph.parallelism import rows_of_experts
from npusim.graph.shard import Mlp
from npusim.graph.step_nodes import StepNodes
from npusim.isa.op import ceil_div


def run_experts(nodes: StepNodes, experts: Mlp, x: GraphTensor) -> Generator[None, None, GraphTensor]:
    """Yield after each collective. Unless tokens are exchanged, the result is this card's term of a sum over `tp`."""
    model, parallelism, (tokens, hidden) = nodes.model, nodes.shard.parallelism, x.shape
    tp, ep, chosen, exchanges = parallelism.tp, parallelism.ep, model.num_experts_per_tok, parallelism.exchanges_tokens
    own = ceil_div(tokens, tp) if exchanges else tokens
    x = nodes.view(x, (own, hidden))
    weights, choices = _gate(nodes, nodes.linear(nodes.shard.router, x))
    routed = [GraphTensor("dispatch", (own * chosen, hidden), x.dtype), GraphTensor("places", choices.shape, "int32")]
    inputs = {"x": x, "experts": choices}
    nodes.append(Node("moe_route", "dispatch", ["MoeInitRouting"], inputs, routed, {"expert_count": model.num_experts}))
    rows, places = routed

    # The step waits for the card with the most rows.
    groups = rows_of_experts(tokens * max(1, ep // tp), chosen, model.num_experts, ep)
    if exchanges:
        rows = _exchange(nodes, "dispatch", rows, sum(groups))
        yield
    results = nodes.mlp(experts, nodes.view(rows, (sum(groups), hidden)), groups)
    if exchanges:
        results = _exchange(nodes, "combine", results, own * chosen)
        yield
    inputs = {"rows": results, "places": places, "weights": weights}
    y = nodes.emit("moe_combine", "combine", "MoeFinalizeRouting", inputs, x.shape)
    return nodes.collective("all_gather", "combine", y, tp, (tokens, hidden)) if exchanges else y


def _gate(nodes: StepNodes, logits: GraphTensor) -> list[GraphTensor]:
    """Return the weights and the numbers of each token's experts."""
    model, inputs = nodes.model, {"logits": logits}
    how: dict[str, Attribute] = {"k": model.num_experts_per_tok, "scoring": model.scoring_func, "renormalise": True}
    if model.topk_method != "greedy":
        how |= {"groups": model.n_group, "top_groups": model.topk_group}
    if model.topk_method == "noaux_tc":
        inputs["bias"] = nodes.weight("router.bias", logits.shape[1:])
    shape = (logits.shape[0], model.num_experts_per_tok)
    outputs = [GraphTensor("router", shape, dtype) for dtype in (logits.dtype, "int32")]
    return nodes.append(Node("moe_gating", "router", ["MoeGatingTopK"], inputs, outputs, how)).outputs


def _exchange(nodes: StepNodes, name: str, x: GraphTensor, received: int) -> GraphTensor:
    """As in vllm-ascend, a prefill calls HCCL, and in a decode the vector cores write to their peers themselves."""
    cards, (sent, hidden) = nodes.shard.parallelism.ep, x.shape
    parts = nodes.view(x, (cards, ceil_div(max(sent, received) * hidden, cards)))
    return nodes.collective("all_to_all", name, parts, cards, (received, hidden), direct=not nodes.step.prompts)
