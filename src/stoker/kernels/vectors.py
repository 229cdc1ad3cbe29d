"""Vector instructions for resizing. LLVM lowers them to whatever the processor has, but finds neither itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WEIGHT_BITS = 22  # Pillow's
LANES, BLOCK = 32, 16
_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any) -> Any:
    """A pointer to the vector at `offset` in a contiguous array. It honours NUMBA_BOUNDSCHECK."""
    fields = context.make_array(array_type)(context, builder, array)
    for end in (offset, builder.add(offset, offset.type(vector.count - 1))) if context.enable_boundscheck else ():
        cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [offset]), vector.as_pointer())


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_WORD, len(lanes)), lanes))


def _nth(builder: Any, first: Any, step: Any, number: int) -> Any:
    return builder.add(first, builder.mul(step, step.type(number)))


@intrinsic
def mix(_: Any, source: Any, reading: Any, taps: Any, row: Any, target: Any, writing: Any) -> Any:
    """Three runs of LANES weighted sums, rounded and clipped.

    With `reading` as (start, gap, stride) and `writing` as (at, step), target[at + run * step + lane] is the sum over
    the taps k of source[start + run * gap + k * stride + lane]. `taps` has their number at `row`, and then the weights.
    """
    levels, sums, single = ir.VectorType(_BYTE, LANES), ir.VectorType(_WORD, LANES), ir.VectorType(_WORD, 1)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        (start, gap, stride), (at, step) = (cgutils.unpack_tuple(builder, values[place]) for place in (1, 5))

        def entry(offset: Any) -> Any:
            return builder.load(address(context, builder, taps, values[2], offset, single), align=4)

        totals = [cgutils.alloca_once_value(builder, sums([1 << (WEIGHT_BITS - 1)] * LANES)) for _run in range(3)]
        count = builder.zext(builder.extract_element(entry(values[3]), _WORD(0)), start.type)
        with cgutils.for_range(builder, count) as tap:
            weight = entry(builder.add(values[3], builder.add(tap.index, start.type(1))))
            weights = shuffle(builder, weight, weight, [0] * LANES)
            first = builder.add(start, builder.mul(tap.index, stride))
            for run, total in enumerate(totals):
                pointer = address(context, builder, source, values[0], _nth(builder, first, gap, run), levels)
                product = builder.mul(builder.zext(builder.load(pointer, align=1), sums), weights)
                builder.store(builder.add(builder.load(total), product), total)
        for run, total in enumerate(totals):
            result = builder.ashr(builder.load(total), sums([WEIGHT_BITS] * LANES))
            for beyond, limit in (("<", sums([0] * LANES)), (">", sums([255] * LANES))):
                result = builder.select(builder.icmp_signed(beyond, result, limit), limit, result)
            pointer = address(context, builder, target, values[4], _nth(builder, at, step, run), levels)
            builder.store(builder.trunc(result, levels), pointer, align=1)

    triple, pair = (types.UniTuple(types.int64, count) for count in (3, 2))
    return types.void(source, triple, taps, types.int64, target, pair), generate


@intrinsic
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, at: Any, target_stride: Any) -> Any:
    """From LANES rows of BLOCK bytes to BLOCK rows of LANES."""
    short, long = ir.VectorType(_BYTE, BLOCK), ir.VectorType(_BYTE, LANES)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        offsets = (_nth(builder, values[1], values[2], number) for number in range(LANES))
        loaded = [builder.load(address(context, builder, source, values[0], each, short), align=1) for each in offsets]
        rows = [shuffle(builder, loaded[number], loaded[number + BLOCK], list(range(LANES))) for number in range(BLOCK)]
        # Interleaving row i with row i + 8, four times over, transposes each half of the vectors.
        halves = [
            [part + side + lane + other for part in (0, BLOCK) for lane in range(8) for other in (0, LANES)]
            for side in (0, 8)
        ]
        for _round in range(4):
            rows = [shuffle(builder, rows[number], rows[number + 8], lanes) for number in range(8) for lanes in halves]
        for number, vector in enumerate(rows):
            offset = _nth(builder, values[4], values[5], number)
            builder.store(vector, address(context, builder, target, values[3], offset, long), align=1)

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), generate
