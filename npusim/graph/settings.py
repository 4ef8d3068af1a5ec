"""What `--set` can change about a model."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from npusim.errors import InputError, unknown_name
from npusim.hardware import Chip
from npusim.hardware.chip import Count, Whole

MAX_TOKENS = 2**21
MAX_CHANNELS = 256
FUSIONS = ("fuse_conv", "fuse_matmul", "fuse_elementwise")
_SHORT_NAMES = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32"}


def as_word(value: object) -> str:
    word = getattr(value, "__name__", str(value)).strip().lower().removeprefix("torch.")
    return _SHORT_NAMES.get(word, word)


Tokens = Annotated[Whole, Field(gt=0, le=MAX_TOKENS)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    batch: Count | None = None
    dtype: Annotated[Literal["float16", "bfloat16", "float32", "int8"], BeforeValidator(as_word)] = "float16"
    mode: Annotated[Literal["graph", "eager"], BeforeValidator(as_word)] = "graph"
    fuse_conv: bool = True
    fuse_matmul: bool = True
    fuse_elementwise: bool = True
    layout: bool = True
    reuse_memory: bool = True
    reuse_l2: bool = True

    @property
    def float_type(self) -> str:
        """The type of all that is not quantised."""
        return "float16" if self.dtype == "int8" else self.dtype


class OnnxSettings(Settings):
    slice_batch: bool | None = None
    small_channel: bool = True
    half_maths: bool = True
    assumed_length: Tokens | None = None
    aipp: bool = False
    camera: Annotated[Literal["none", "jpeg", "video"], BeforeValidator(as_word)] = "none"
    frame: tuple[Count, Count] = (1920, 1080)
    channels: Annotated[Count, Field(le=MAX_CHANNELS)] = 16
    cache: Annotated[Literal["warm", "cold"], BeforeValidator(as_word)] = "warm"


class ServingSettings(Settings):
    batch: Count = 1
    input: Tokens = 1024
    output: Tokens = 128
    tp: Count = 1
    dp: Count | None = None
    ep: Count = 1
    pp: Count = 1
    chunk: Tokens = 4096
    overlap: bool = False
    nz_weights: bool | None = None
    memory_share: Annotated[float, Field(gt=0, le=1)] = 0.9
    quantization: Annotated[
        Literal["auto", "none", "w8a8", "w8a8_dynamic", "w8a16", "w4a16"], BeforeValidator(as_word)
    ] = "auto"
    kv_cache: Annotated[Literal["auto", "float", "int8"], BeforeValidator(as_word)] = "auto"

    @property
    def replicas(self) -> int:
        """`dp`, or else as many tensor-parallel groups as the experts span."""
        return self.dp or max(1, self.ep // self.tp)

    @property
    def cards(self) -> int:
        return self.tp * self.replicas * self.pp

    @property
    def scheme_name(self) -> str:
        """That of all layers, or "auto" for what the file says."""
        return "w8a8_dynamic" if self.dtype == "int8" else self.quantization


SomeSettings = TypeVar("SomeSettings", bound=Settings)


def read_settings(
    schema: type[SomeSettings], given: Mapping[str, object], chip: Chip, others: tuple[str, ...] = ()
) -> SomeSettings:
    """`fusion` stands for all three fusions. `others` are further names that the caller understands."""
    values = {name.lower(): value for name, value in given.items() if name not in others or name == "batch"}
    if "fusion" in values:
        values = dict.fromkeys(FUSIONS, values.pop("fusion")) | values
    for name in values.keys() - schema.model_fields:
        raise InputError(unknown_name("setting", name, [*schema.model_fields, "fusion", *others]))
    try:
        settings = schema.model_validate(values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]}={problem['input']}: {problem['msg'].lower()}") from None
    if settings.dtype not in chip.cube.inputs:
        known = [name for name in ("float16", "bfloat16", "float32", "int8") if name in chip.cube.inputs]
        raise InputError(f"dtype={settings.dtype}: the cube of the {chip.name} multiplies only {', '.join(known)}")
    return settings
