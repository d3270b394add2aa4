"""Sixteen floats as one value in Numba code, which LLVM keeps in any processor's vector registers.

Numba's own vectoriser writes each partial sum back to memory.
No index is checked.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic
"""What it decorates is called without its first argument."""
LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class Vector(types.Type):
    """Numba's type of such a value."""


_VECTOR = Vector("Vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, array: Any, place: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.bitcast(builder.gep(data, [place]), _FLOATS.as_pointer())


@intrinsic
def zeros(typing: Any) -> Any:
    """Return a vector of zeros."""
    return _VECTOR(), lambda *_: ir.Constant(_FLOATS, None)


@intrinsic
def load(typing: Any, array: Any, place: Any) -> Any:
    """Return the vector that starts at a place of a flat array of float32."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, *arguments), align=4)

    return _VECTOR(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, place: Any, vector: Any) -> Any:
    """Write a vector to such a place."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _VECTOR), build


@intrinsic
def add_to(typing: Any, array: Any, place: Any, vector: Any) -> Any:
    """Add a vector to such a place."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, *arguments[:2])
        builder.store(builder.fadd(builder.load(address, align=4), arguments[2]), address, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _VECTOR), build


@intrinsic
def multiply_add(typing: Any, total: Any, factor: Any, vector: Any) -> Any:
    """Return `total + factor · vector`, for a number `factor`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = builder.insert_element(ir.Constant(_FLOATS, None), arguments[1], ir.IntType(32)(0))
        first = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        product = builder.fmul(
            builder.shuffle_vector(one, one, first), arguments[2], flags=["contract"]
        )
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _VECTOR(_VECTOR, types.float32, _VECTOR), build
