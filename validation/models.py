"""Whole models against their measurements: the section of the accuracy report."""

import csv
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import onnx

from npusim.graph import model
from npusim.hardware.loader import chip_names
from npusim.parallel import parallel_map
from validation import architectures, image_models
from validation.markdown import mean_error, table

_TARGETS = {
    "310P3, ResNet, VGG and BERT": 0.15,
    "310P3, more models": 0.15,
    "310B1, more models": 0.25,
    "Qwen3-14B, graph mode": 0.10,
}
_GRAPHS: dict[str, Callable[[], onnx.ModelProto]] = {
    "VGG-16": architectures.vgg16, "BERT-Base": architectures.bert, "GoogLeNet": image_models.googlenet,
    "Inception-v3": image_models.inception_v3, "MobileNetV1": image_models.mobilenet_v1,
    "MobileNetV2": image_models.mobilenet_v2, "EfficientNet-B0": image_models.efficientnet_b0,
    "ShuffleNetV2": image_models.shufflenet_v2, "ViT-B/16": image_models.vit_b16, "U-Net": image_models.unet,
}  # fmt: skip
_FILES = {"models.csv": "ResNet, VGG and BERT", "more_models.csv": "more models"}
_LEFT_OUT = ("ResNet-34", "Inception-v3")
_STUDIED_IN_FULL = ("MobileNetV2", "ViT-B/16")
_SIZE_PATTERNS: dict[Literal["sequence", "input", "output", "chunk"], str] = {
    "sequence": r"seq (\d+)", "input": r"input (\d+)", "output": r"output (\d+)", "chunk": r"(\d+)-token"
}  # fmt: skip


class Settings(TypedDict, total=False):
    """The keywords of npusim.model that a row's conditions give."""

    sequence: int
    input: int
    output: int
    chunk: int
    dtype: str
    mode: str
    aipp: bool
    small_channel: bool


class MeasuredModel(NamedTuple):
    name: str
    chip: str
    collection: str  # what its file holds
    batch: int
    settings: Settings
    time_us: float

    @property
    def group(self) -> str:
        if "mode" in self.settings:
            return f"{self.name}, {self.settings['mode']} mode"
        return self.name if self.chip == "310p3" else f"{self.name} on the {self.chip.upper()}"

    @property
    def label(self) -> str:
        sizes = [f"{key} {value}" for key, value in self.settings.items() if key in ("sequence", "input", "output")]
        return ", ".join([self.group, f"batch {self.batch}", *sizes])

    @property
    def studied(self) -> bool:
        """Whether its error was looked at while the passes and the host's parameters were worked out."""
        if "mode" in self.settings:
            return self.settings["input"] == 1024 and self.batch in (1, 32)
        return self.name in _STUDIED_IN_FULL or (
            self.name not in _LEFT_OUT and self.batch in (1, 8, 64) and self.settings.get("sequence", 128) in (128, 512)
        )


def read_models(folder: Path) -> list[MeasuredModel]:
    """Return the rows of the chips that npusim has."""
    cases = []
    for name, collection in _FILES.items():
        with Path(folder, name).open(encoding="utf-8-sig", newline="") as file:
            cases += [_measured_model(row, collection) for row in csv.DictReader(file)]
    return [case for case in cases if case.chip in chip_names()]


def _measured_model(row: dict[str, str], collection: str) -> MeasuredModel:
    text, batch, value = row["conditions"], int(row["batch"]), float(row["value"])
    settings, chip = Settings(), "910b4-1" if row["chip"] == "910B4 (64 GB)" else row["chip"].lower()
    for key, pattern in _SIZE_PATTERNS.items():
        if found := re.search(pattern, text):
            settings[key] = int(found[1])
    if row["metric"] == "batch_latency":
        settings |= {"dtype": "bfloat16", "mode": "eager" if "eager" in text else "graph"}
        return MeasuredModel(row["model"], chip, collection, batch, settings, value * 1e6)
    if "sequence" not in settings:
        settings |= {"aipp": "AIPP" in text, "small_channel": "small-channel" in text}
    return MeasuredModel(row["model"], chip, collection, batch, settings, batch / value * 1e6)


def simulated_us(case: MeasuredModel, hw: Mapping[str, object] | None = None) -> float:
    if case.name == "Qwen3-14B":
        return model(architectures.QWEN3_14B, case.chip, hw=hw, batch=case.batch, **case.settings).time_us
    if case.name.startswith("ResNet-"):
        graph = architectures.resnet(int(case.name.removeprefix("ResNet-")))
    else:
        graph = _GRAPHS[case.name]()
    return model(graph, case.chip, hw=hw, batch=case.batch, **case.settings).time_us


def _mean_and_count(errors: Sequence[float]) -> str:
    return f"{mean_error(errors)} ({len(errors)})" if errors else ""


def section(measured_dir: Path) -> str:
    cases = read_models(measured_dir)
    distinct = {case.label: case for case in cases}  # some conditions were measured twice
    times = dict(parallel_map(simulated_us, distinct, label="models", progress=None))
    groups = defaultdict(list)
    for case in cases:
        together = f"{case.chip.upper()}, {case.collection}"
        for group in [case.group] if "mode" in case.settings else [together, case.group]:
            groups[group].append((case, times[case.label] / case.time_us - 1))
    rows = []
    for group, scored in groups.items():
        worst, error = max(scored, key=lambda entry: abs(entry[1]))
        studied, left_out = ([e for case, e in scored if case.studied is side] for side in (True, False))
        means = map(_mean_and_count, (studied + left_out, studied, left_out))
        target = f"{_TARGETS[group]:.0%}" if group in _TARGETS else ""
        bias = f"{statistics.fmean(error for _, error in scored):+.1%}"
        rows.append([group, target, *means, bias, f"{error:+.0%}: {worst.label}"])
    header = ["Model", "Target", "Mean error (rows)", "Studied", "Left out", "Bias", "Worst"]
    return f"{_INTRODUCTION}\n\n{table(header, rows)}\n\n{_METHOD}\n"


_INTRODUCTION = """## Models

The error is that of the time for a batch. The 310P3 and 310B1 rows are throughputs of ATC's offline models, from
Ascend's ModelZoo-PyTorch; the graphs are rebuilt from the published architectures. The Qwen3-14B rows are batch
latencies of vLLM on a 64 GB 910B4, from Cheongroach/910BvsH20, simulated on `910b4-1`."""

_METHOD = """The studied rows are batches 1, 8 and 64 of ResNet-18, -50 and -152, of VGG-16, and of BERT at 128 and 512
tokens; and batches 1 and 32 of Qwen3-14B with 1,024 input tokens. Their errors guided the passes, the 310P's float16
kernels and rates, and the default weight format of language models. The measured values of the other rows were in
view, but no parameter was fitted to them. These parameters are fitted to the studied models:
`host.framework_op_us`, the rates of AIPP, and on the 310B the stalls at L1, the requests in flight and the cost of
turning the memory bus round.

Of the further models, Inception-v3 is left out. MobileNetV2 and ViT-B/16 have only four rows, which were all studied,
and so were batches 1, 8 and 64 of the other five. The rules for slicing a batch, and the cost of ShuffleNetV2's ragged
planes, were chosen with the errors of all image rows in view, so the left-out column flatters them.

The largest errors have causes that the measurements cannot settle. MobileNetV1 and ShuffleNetV2 are far quicker at
batch 32 than at 64, as if ATC had tuned that batch alone. No measurement covers a convolution or a conversion of NCHW
on the 310P. On the 310B, copies through UB run at the rates that were measured on another board.

The fairest test is of ModelZoo networks outside this table, to which nothing was fitted, at three batches on the 310P3
(ResNeXt-50 at two). Their mean error is 26%, and most are too slow: ResNet-101 19%, ResNeXt-50 15%, MnasNet 29% and
DenseNet-121 38%. Expect such errors on a network of a new kind. SqueezeNet is at 8%, but is not counted, since its
error prompted the free Concat. On the 310B1 it is at 24%.

No measurement covers several cards, int8, mixtures of experts, MLA, a camera pipeline, an ONNX graph on a 910B or a
language model on a 310P."""
