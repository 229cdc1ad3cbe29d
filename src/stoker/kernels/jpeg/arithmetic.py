"""libjpeg's exact arithmetic as vector instructions: the inverse DCT, the interpolation of colour, and YCbCr to RGB."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stoker.kernels.jpeg.huffman import RUN
from stoker.kernels.vectors import address, shuffle

PIXELS = 32  # that are converted at once
SAFE_BITS = 14  # libjpeg-turbo's vector code overflows beyond these, and no valid image comes near
_BYTE, _SHORT, _WORD = ir.IntType(8), ir.IntType(16), ir.IntType(32)
# The (row, column) of each coefficient, in the order of the stream.
ZIGZAG = sorted(((y, x) for y in range(8) for x in range(8)), key=lambda at: (sum(at), at[1 - sum(at) % 2]))


class _Vector:
    """A vector of integers, with operators that write its instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _with(self, instruction: str, other: "_Vector | int") -> "_Vector":
        operand = other.value if isinstance(other, _Vector) else self.value.type([other] * self.value.type.count)
        return _Vector(self.builder, getattr(self.builder, instruction)(self.value, operand))

    def __add__(self, other: "_Vector | int") -> "_Vector":
        return self._with("add", other)

    def __sub__(self, other: "_Vector | int") -> "_Vector":
        return self._with("sub", other)

    def __mul__(self, other: "_Vector | int") -> "_Vector":
        return self._with("mul", other)

    def __or__(self, other: "_Vector") -> "_Vector":
        return self._with("or_", other)

    def __lshift__(self, bits: int) -> "_Vector":
        return self._with("shl", bits)

    def __rshift__(self, bits: int) -> "_Vector":
        return self._with("ashr", bits)

    def cast(self, instruction: str, element: Any) -> "_Vector":
        kind = ir.VectorType(element, self.value.type.count)
        return _Vector(self.builder, getattr(self.builder, instruction)(self.value, kind))

    def clipped(self) -> "_Vector":
        """To the range of a byte."""
        value = self.value
        for beyond, level in (("<", 0), (">", 255)):
            limit = value.type([level] * value.type.count)
            value = self.builder.select(self.builder.icmp_signed(beyond, value, limit), limit, value)
        return _Vector(self.builder, value)

    def interleaved(self, other: "_Vector") -> "_Vector":
        count = self.value.type.count
        lanes = [lane + side for lane in range(count) for side in (0, count)]
        return _Vector(self.builder, shuffle(self.builder, self.value, other.value, lanes))


class _Array:
    """An intrinsic's array, from which vectors are loaded and to which they are stored."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._builder, self._parts = builder, (context, builder, kind, value)
        self._element = context.get_data_type(kind.dtype)

    def load(self, start: Any, offset: int, count: int) -> _Vector:
        pointer = self._pointer(start, offset, ir.VectorType(self._element, count))
        return _Vector(self._builder, self._builder.load(pointer, align=1))

    def store(self, start: Any, offset: int, vector: Any) -> None:
        self._builder.store(vector, self._pointer(start, offset, vector.type), align=1)

    def _pointer(self, start: Any, offset: int, kind: Any) -> Any:
        return address(*self._parts, self._builder.add(start, start.type(offset)), kind)


def _one_dimension(values: list[_Vector], shift: int, centre: int) -> list[_Vector]:
    """Loeffler, Ligtenberg and Moschytz's eight points, with libjpeg's constants of 13 bits."""
    rounding = (1 << shift - 1) + (centre << shift)
    total, difference = ((values[0] + values[4]) << 13) + rounding, ((values[0] - values[4]) << 13) + rounding
    turned = (values[2] + values[6]) * 4433
    outer, inner = turned + values[2] * 6270, turned - values[6] * 15137
    even = [total + outer, difference + inner, difference - inner, total - outer]

    shared = (values[1] + values[3] + values[5] + values[7]) * 9633
    of_1_7, of_3_5 = (values[1] + values[7]) * -7373, (values[3] + values[5]) * -20995
    of_3_7, of_1_5 = shared - (values[3] + values[7]) * 16069, shared - (values[1] + values[5]) * 3196
    odd = [
        values[1] * 12299 + of_1_7 + of_1_5,
        values[3] * 25172 + of_3_5 + of_3_7,
        values[5] * 16819 + of_3_5 + of_1_5,
        values[7] * 2446 + of_1_7 + of_3_7,
    ]
    rising = [(first + second) >> shift for first, second in zip(even, odd, strict=True)]
    falling = [(first - second) >> shift for first, second in zip(even, odd, strict=True)]
    return rising + falling[::-1]


@intrinsic
def inverse_dct(_: Any, coefficients: Any, start: Any, data: Any, table: Any, planes: Any, at: Any, stride: Any) -> Any:
    """Turn RUN blocks into 8 rows of pixels in `planes`, and clear them. It returns whether all values were safe.

    `table` is the place in `data` of their quantization table.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, tables, target = (_Array(context, builder, signature.args[n], values[n]) for n in (0, 2, 4))
        spread = _Vector(builder, ir.VectorType(_WORD, RUN)(None))

        def watched(value: _Vector) -> _Vector:
            nonlocal spread
            spread |= value + (1 << SAFE_BITS)
            return value

        def dequantized(place: int) -> _Vector:
            levels, step = (
                source.load(values[1], place * RUN, RUN),
                tables.load(values[3], place, 1).cast("zext", _WORD),
            )
            source.store(values[1], place * RUN, levels.value.type(None))
            steps = _Vector(builder, shuffle(builder, step.value, step.value, [0] * RUN))
            return watched(levels.cast("sext", _WORD) * steps)

        columns = [_one_dimension([dequantized(ZIGZAG.index((y, x))) for y in range(8)], 11, 0) for x in range(8)]
        for y in range(8):
            row = [each.clipped() for each in _one_dimension([watched(column[y]) for column in columns], 18, 128)]
            left, right = (row[x] | row[x + 1] << 8 | row[x + 2] << 16 | row[x + 3] << 24 for x in (0, 4))
            pixels = builder.bitcast(left.interleaved(right).value, ir.VectorType(_BYTE, 8 * RUN))
            target.store(builder.add(values[5], builder.mul(values[6], values[6].type(y))), 0, pixels)
        excess = builder.bitcast((spread >> SAFE_BITS + 1).value, ir.IntType(32 * RUN))
        return builder.icmp_unsigned("==", excess, excess.type(0))

    index = types.int64
    return types.boolean(coefficients, index, data, index, planes, index, index), generate


def _store_interleaved(target: _Array, at: Any, channels: list[_Vector]) -> None:
    builder, (red, green, blue) = channels[0].builder, (each.value for each in channels)
    pair, third = (shuffle(builder, *parts, list(range(2 * PIXELS))) for parts in ((red, green), (blue, blue)))
    target.store(at, 0, shuffle(builder, pair, third, [x + PIXELS * c for x in range(PIXELS) for c in range(3)]))


def _store_rgb(target: _Array, at: Any, *ycbcr: _Vector) -> None:
    luma, blue, red = (each.cast("zext", _WORD) for each in ycbcr)
    blue, red = blue - 128, red - 128
    shares = red * 91881, blue * -22554 - red * 46802, blue * 116130
    _store_interleaved(target, at, [(luma + (share + 32768 >> 16)).clipped().cast("trunc", _BYTE) for share in shares])


@intrinsic
def grey_to_rgb(_: Any, planes: Any, luma: Any, out: Any, at: Any) -> Any:
    """Write PIXELS pixels to `out` at `at`, from those at `luma` in `planes`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = (_Array(context, builder, signature.args[n], values[n]) for n in (0, 2))
        _store_interleaved(target, values[3], [source.load(values[1], 0, PIXELS)] * 3)

    return types.void(planes, types.int64, out, types.int64), generate


@intrinsic
def full_colour_to_rgb(_: Any, planes: Any, places: Any, out: Any, at: Any) -> Any:
    """The same from the `places` of luma, blue and red."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = (_Array(context, builder, signature.args[n], values[n]) for n in (0, 2))
        _store_rgb(target, values[3], *(source.load(at, 0, PIXELS) for at in cgutils.unpack_tuple(builder, values[1])))

    return types.void(planes, types.UniTuple(types.int64, 3), out, types.int64), generate


@intrinsic
def half_colour_to_rgb(_: Any, planes: Any, places: Any, to_far_row: Any, biases: Any, out: Any, at: Any) -> Any:
    """The same where colour has half the width. It reads one more colour sample on each side.

    Each pixel takes three quarters from the nearer sample and one from the farther, along both axes. `biases` has
    in 16 bits each the sixteenths that even and odd pixels add before rounding down.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = (_Array(context, builder, signature.args[n], values[n]) for n in (0, 4))
        luma, *colours = cgutils.unpack_tuple(builder, values[1])
        single = (builder.bitcast(builder.trunc(values[3], _WORD), ir.VectorType(_SHORT, 2)),) * 2
        bias = _Vector(builder, shuffle(builder, *single, [0, 1] * (PIXELS // 2)))

        def between_rows(near: Any, offset: int) -> _Vector:
            rows = (source.load(row, offset, PIXELS // 2) for row in (near, builder.add(near, values[2])))
            nearer, farther = (row.cast("zext", _SHORT) for row in rows)
            return nearer * 3 + farther

        def widened(near: Any) -> _Vector:
            before, own, after = (between_rows(near, offset) for offset in (-1, 0, 1))
            return ((own * 3 + before).interleaved(own * 3 + after) + bias) >> 4

        _store_rgb(target, values[5], source.load(luma, 0, PIXELS), *map(widened, colours))

    index = types.int64
    return types.void(planes, types.UniTuple(index, 3), index, index, out, index), generate
