"""Whether an expression needs parentheses as the right operand of an operator."""

import ast

_LOOSEST_FIRST = [
    (ast.BitOr,), (ast.BitXor,), (ast.BitAnd,), (ast.LShift, ast.RShift), (ast.Add, ast.Sub),
    (ast.Mult, ast.MatMult, ast.Div, ast.FloorDiv, ast.Mod), (ast.Pow,),
]  # fmt: skip
_PRECEDENCE = {op: level for level, ops in enumerate(_LOOSEST_FIRST) for op in ops}
_TIGHT = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant, ast.Await)


def binds_tighter(value: ast.expr, operator: ast.operator) -> bool:
    if isinstance(value, ast.BinOp):
        return _PRECEDENCE[type(value.op)] > _PRECEDENCE[type(operator)]
    is_sign = isinstance(value, ast.UnaryOp) and not isinstance(value.op, ast.Not)
    return is_sign or isinstance(value, _TIGHT)
