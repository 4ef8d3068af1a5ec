"""How a language model is shared among cards, and when the stages of a pipeline run."""

import heapq
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from npusim.errors import InputError
from npusim.graph.config import Architecture
from npusim.graph.settings import ServingSettings
from npusim.isa.op import ceil_div


class Parallelism(NamedTuple):
    """The cards of a tensor-parallel group are neighbours, and so are the groups of a stage."""

    tp: int
    dp: int
    ep: int
    pp: int

    @classmethod
    def of(cls, model: Architecture, settings: ServingSettings) -> "Parallelism":
        tp, dp, ep, pp = found = cls(settings.tp, settings.replicas, settings.ep, settings.pp)
        if model.num_attention_heads % tp or (model.key_heads % tp and tp % model.key_heads):
            raise InputError(
                f"tp={tp} cannot share out {model.num_attention_heads} query heads and {model.key_heads} key heads"
            )
        if ep > 1 and not any(map(model.has_experts, range(model.num_hidden_layers))):
            raise InputError(f"ep={ep} shares out experts, but this model has none")
        if model.num_experts % ep:
            raise InputError(f"ep={ep} cannot share out {model.num_experts} experts")
        if tp % ep and (ep % tp or tp * dp % ep):
            raise InputError(f"ep={ep} must divide tp={tp}, or be a multiple of it that divides tp x dp = {tp * dp}")
        if pp > model.num_hidden_layers:
            raise InputError(f"pp={pp} is more than the model's {model.num_hidden_layers} layers")
        return found

    @property
    def exchanges_tokens(self) -> bool:
        """Whether a token's experts can lie outside the tensor-parallel group that has the token."""
        return self.ep > self.tp

    def cards(self, stage: int, count: int = 0) -> range:
        """Return the cards of a stage, or the first so many."""
        first = stage * self.dp * self.tp
        return range(first, first + (count or self.dp * self.tp))

    def layers(self, stage: int, count: int) -> range:
        """Where the layers do not divide evenly, the last stage, which also has the head, gets fewer."""
        return range(ceil_div(stage * count, self.pp), ceil_div((stage + 1) * count, self.pp))


def rows_of_experts(tokens: int, chosen: int, experts: int, cards: int) -> tuple[int, ...]:
    """Return the rows of each expert in use on the busiest card, if tokens choose independently and evenly."""
    own, mean = experts // cards, tokens * chosen / cards
    deviations = NormalDist().inv_cdf((cards - 0.375) / (cards + 0.25))  # Blom's estimate of the largest of so many
    rows = min(math.ceil(mean + deviations * math.sqrt(mean * (1 - 1 / cards))), tokens * min(chosen, own))
    active = max(1, round(own * (1 - (1 - rows / (own * tokens)) ** tokens)))
    return tuple(rows // active + (expert < rows % active) for expert in range(active))


def pipeline_starts(times_us: Sequence[Sequence[Sequence[float]]]) -> list[list[list[float]]]:
    """Return when each stage starts each step of each micro-batch, given how long they take, indexed alike.

    A micro-batch starts a step once its last has left the pipeline, and stages serve in the order of arrival.
    """
    starts: list[list[list[float]]] = [[] for _ in times_us]
    free_us = [0.0] * len(times_us[0][0])
    ready = [(0.0, number) for number in range(len(times_us))]
    while ready:
        now_us, number = heapq.heappop(ready)
        own = []
        for stage, time_us in enumerate(times_us[number][len(starts[number])]):
            own.append(max(now_us, free_us[stage]))
            now_us = free_us[stage] = own[-1] + time_us
        starts[number].append(own)
        if len(starts[number]) < len(times_us[number]):
            heapq.heappush(ready, (now_us, number))
    return starts
