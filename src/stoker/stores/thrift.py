"""Read Thrift's compact form, as far as the header of a Parquet page needs it."""

from typing import Any

TRUE, FALSE, BYTE, SHORT, INTEGER, LONG, DOUBLE, BINARY, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 12


class Cursor:
    """A place in some bytes. Reading past their end raises an IndexError."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self.at = data, 0

    def byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def take(self, size: int) -> bytes | memoryview:
        self.at += size
        if self.at > len(self._data):
            raise IndexError("the bytes end too soon")
        return self._data[self.at - size : self.at]

    def unsigned(self) -> int:
        """Seven bits in each byte, from the lowest."""
        number = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a number has no end")

    def signed(self) -> int:
        number = self.unsigned()
        return (number >> 1) ^ -(number & 1)

    def struct(self) -> dict[int, Any]:
        """Its fields by number."""
        fields, number = {}, 0
        while opening := self.byte():
            step, kind = divmod(opening, 16)
            number = number + step if step else self.signed()
            fields[number] = self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (TRUE, FALSE):
            return kind == TRUE
        if kind in (SHORT, INTEGER, LONG):
            return self.signed()
        if kind == BINARY:
            return self.take(self.unsigned())
        if kind == STRUCT:
            return self.struct()
        raise ValueError(f"a header has a field of the unknown kind {kind}")
