"""The size in bytes of one stored element of each of PyTorch's types."""

_NAMES = {
    1: [
        *("Bool", "Byte", "Char", "bool", "unsigned char", "signed char"),
        *("Float8_e4m3fn", "Float8_e4m3fnuz", "Float8_e5m2", "Float8_e5m2fnuz", "Float8_e8m0fnu"),
        "Float4_e2m1fn_x2",  # one element holds two numbers
        *("QInt8", "QUInt8", "QUInt4x2", "QUInt2x4", "Bits1x8", "Bits2x4", "Bits4x2", "Bits8"),
        *(f"{sign}Int{bits}" for sign in ("", "U") for bits in range(1, 8)),
    ],
    2: ["Half", "BFloat16", "Short", "UInt16", "Bits16", "short int", "short unsigned int"],
    4: ["Float", "Int", "UInt32", "QInt32", "ComplexHalf", "float", "int", "unsigned int"],
    8: ["Double", "Long", "UInt64", "ComplexFloat", "double", "long int", "long unsigned int"],
    16: ["ComplexDouble"],
}
ELEMENT_BYTES = {name: size for size, names in _NAMES.items() for name in names}
"""A collective states its type as `Float`, and an operator as `float` or `c10::Half`. The keys
have no namespace."""
