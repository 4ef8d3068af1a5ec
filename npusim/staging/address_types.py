"""The element types behind local addresses, for the calls that pyasc lets leave out their type."""

from npusim.ir.values import Value
from npusim.isa.dtypes import DataType

_Key = tuple[str, float]


class AddressTypes:
    """Follows an address from get_phy_addr into a list or a tensor, but not through arithmetic or a variable."""

    def __init__(self) -> None:
        self._at: dict[_Key, DataType] = {}
        self._in_table: dict[_Key, DataType] = {}  # by the first byte of the buffer that holds the addresses

    def note_address(self, address: int, dtype: DataType) -> None:
        self._at[_key(address)] = dtype

    def note_store(self, table: int, value: float) -> None:
        if dtype := self.at(value):
            self._in_table[_key(table)] = dtype

    def at(self, address: float) -> DataType | None:
        return self._at.get(_key(address))

    def in_table(self, table: int) -> DataType | None:
        return self._in_table.get(_key(table))


def _key(number: float) -> _Key:
    return ("register", number.register) if isinstance(number, Value) else ("constant", number)
