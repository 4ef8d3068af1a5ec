"""What checks and views need to know about an instruction, so that they need not know its name."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0

    # What it does to data
    LANEWISE = auto()  # each result comes from the same lane of sources of the same size
    CONVERTS = auto()  # each result comes from one element of another size
    FILLS = auto()  # it writes one value to every element
    COPIES = auto()  # the bytes arrive unchanged and in order
    REARRANGES = auto()  # it moves elements without combining them; its data operand, if any, is a pad value
    DRAINS = auto()  # it moves elements, and may scale them by the quantisation word that is its data operand
    WHOLE_BLOCKS = auto()  # it cannot move less than 32 bytes
    PADS = auto()  # it fills its rows up to whole blocks
    DATA_DEPENDENT = auto()  # values in memory can decide which elements it, or the code after it, takes
    TESTS_VALUES = auto()  # its result can depend on whether a value is zero, or on its sign
    BYPASSES_CACHE = auto()  # a scalar access that goes straight to global memory
    FLUSHES = auto()  # it writes the scalar data cache back

    # What it does to the order of work
    PLAIN_FLAG = auto()  # it sets or awaits a flag that no queue manages
    PASSES_BUFFER = auto()  # it hands a full buffer on through a queue
    JOINS_ALL_CORES = auto()
    HANDS_OUT_MEMORY = auto()  # the calls after it need its buffers
    INSERTED = auto()  # by the compiler

    # Time that is not the work of one of the kernel's calls
    STARTS_CORE = auto()
    STARTS_BLOCK = auto()
    ENDS_BLOCK = auto()
    STATED = auto()  # cycles that stand for scalar code which the kernel does not show
    BOOKKEEPING = auto()  # scalar code between instructions
    AWAITS_CODE = auto()  # the scalar unit is idle until the instruction cache has been filled


CORE_START = "core_start"
CODE_TURN = "code_turn"
CODE_FETCH = "code_fetch"
SCALAR_CODE = "scalar"

# By the name of an op. The table adds its instructions to these, which no kernel calls.
TRAITS: dict[str, Trait] = {
    CORE_START: Trait.STARTS_CORE,
    CODE_TURN: Trait.STARTS_CORE | Trait.AWAITS_CODE,
    CODE_FETCH: Trait.AWAITS_CODE,
    SCALAR_CODE: Trait.BOOKKEEPING,
    "auto_barrier": Trait.INSERTED,
    "auto_set_flag": Trait.INSERTED | Trait.PLAIN_FLAG,
    "auto_wait_flag": Trait.INSERTED | Trait.PLAIN_FLAG,
    "unit_flag": Trait.PLAIN_FLAG,
}
