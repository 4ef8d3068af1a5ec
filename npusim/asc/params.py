"""pyasc's parameter structures: those of `isa/structures.py`, with fields that a kernel may assign at run time."""

from dataclasses import dataclass
from typing import TypeVar, cast

from npusim.isa import structures
from npusim.isa.enums import CO2Layout
from npusim.staging.records import Record

_Structure = TypeVar("_Structure", bound=type)


def _assignable(structure: _Structure) -> _Structure:
    return cast(_Structure, type(structure.__name__, (Record, structure), {"__module__": __name__}))


BinaryRepeatParams = _assignable(structures.BinaryRepeatParams)
BrcbRepeatParams = _assignable(structures.BrcbRepeatParams)
CopyRepeatParams = _assignable(structures.CopyRepeatParams)
DataCopyEnhancedParams = _assignable(structures.DataCopyEnhancedParams)
DataCopyExtParams = _assignable(structures.DataCopyExtParams)
DataCopyPadExtParams = _assignable(structures.DataCopyPadExtParams)
DataCopyPadParams = _assignable(structures.DataCopyPadParams)
DataCopyParams = _assignable(structures.DataCopyParams)
FixpipeParamsV220 = _assignable(structures.FixpipeParamsV220)
GatherMaskParams = _assignable(structures.GatherMaskParams)
GatherRepeatParams = _assignable(structures.GatherRepeatParams)
InitConstValueParams = _assignable(structures.InitConstValueParams)
LoadData2DParams = _assignable(structures.LoadData2DParams)
LoadData2dTransposeParams = _assignable(structures.LoadData2dTransposeParams)
LoadData3DParamsV2 = _assignable(structures.LoadData3DParamsV2)
MmadParams = _assignable(structures.MmadParams)
MrgSort4Info = _assignable(structures.MrgSort4Info)
MrgSortSrcList = _assignable(structures.MrgSortSrcList)
Nd2NzParams = _assignable(structures.Nd2NzParams)
Nz2NdParamsFull = _assignable(structures.Nz2NdParamsFull)
TransDataTo5HDParams = _assignable(structures.TransDataTo5HDParams)
UnaryRepeatParams = _assignable(structures.UnaryRepeatParams)


@dataclass(frozen=True)
class FixpipeConfig:
    layout: CO2Layout

    @classmethod
    def cfg_nz(cls) -> "FixpipeConfig":
        return cls(CO2Layout.NZ)

    @classmethod
    def cfg_row_major(cls) -> "FixpipeConfig":
        return cls(CO2Layout.ROW_MAJOR)
