"""Say under which condition a conflict does harm. One that needs no condition is an error."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.graph import Conflict
from autofix.analysis.domain.paths import Paths
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.values import ASSUMED, PathCondition
from autofix.analysis.limits import MAX_CLAUSES, MAX_QUOTED, MAX_UNUSUAL


def is_far_fetched(paths: Paths, conflict: Conflict) -> bool:
    if len(conflict.path_condition & paths.unusual) > MAX_UNUSUAL:
        return True
    if not all(each.parameter or each.writes for each in conflict.models):
        return True
    # Tests that are taken for independent often are not, so several on a guess are too many.
    return (
        conflict.grad == ASSUMED
        and len(clauses(paths, conflict, conflict.path_condition)) > MAX_CLAUSES
    )


def simplified(path_conditions: list[PathCondition]) -> list[PathCondition]:
    """What happens both when a test holds and when it does not, happens regardless of it."""
    found = set(path_conditions[:32])
    for _ in range(3):
        found |= {g - {n} for g in found for n in g if (g - {n}) | {-n} in found}
    return sorted(found, key=lambda path_condition: (len(path_condition), sorted(path_condition)))


def clauses(paths: Paths, conflict: Conflict, path_condition: PathCondition) -> list[str]:
    save, write = conflict.save, conflict.write
    said = [
        c for n in sorted(path_condition, key=abs) if (c := _clause(paths, n, n in write.control))
    ]
    said += filter(None, [conflict.doubt, write.tensor.doubt])
    if save and conflict.kind != "freed":
        said += filter(None, [save.doubt, save.tensor.doubt])
    said = list(dict.fromkeys(said))[:MAX_CLAUSES]
    name = conflict.entry.name.rpartition(".")[2] if conflict.entry else ""
    if conflict.kind == "leaf" and write.tensor.history.likely_leaf:
        said.append("it is a parameter that is trained")
    elif conflict.grad == ASSUMED:
        said.append(f"the input of `{name}` needs a gradient" if name else "it needs a gradient")
    elif name and conflict.kind == "inference-write" and not conflict.backward:
        said.append(f"`{name}` is called outside inference mode")
    elif (
        name
        and conflict.kind in ("saved", "inference-save")
        and not conflict.backward
        and not guesses.BACKPROPAGATED_NAME.search(name)
    ):
        said.append(f"the result of `{name}` is backpropagated")
    return said


def _clause(paths: Paths, literal: int, leads_to_write: bool) -> str | None:
    condition = paths.conditions[abs(literal)]
    if literal in paths.spelled_out or paths.default(literal):
        return None
    # A line that runs on some inputs only still breaks when it runs.
    test = condition.site[1]
    if condition.default is None and leads_to_write:
        if condition.option is None or _comes_true_in_time(test):
            return None
    text = unparsed(test) if isinstance(test, ast.expr) else ""
    holds = literal > 0
    if isinstance(test, ast.Compare):
        # `x is None` and `p == 0` stand for the opposite of `x` and `p`.
        holds ^= _is_inverted(test, condition.option is not None)
    if (isinstance(test, ast.Call) and condition.option) or not text or len(text) > MAX_QUOTED:
        subject = f"`{condition.option}`" if condition.option else f"the test on line {test.lineno}"
        if condition.option is None:
            return f"{subject} is {'true' if holds else 'false'}"
        return f"{subject} is {'set' if literal > 0 else 'not set'}"
    clause = f"`{text}` is {'true' if holds else 'false'}"
    named = condition.option is None or condition.option in text
    return clause if named else f"{clause} (option `{condition.option}`)"


def _comes_true_in_time(test: ast.AST) -> bool:
    """`step > args.warmup` and `step % args.every == 0`, whatever the option is."""
    match test:
        case ast.Compare(ast.BinOp(_, ast.Mod(), _), [ast.Eq()], [ast.Constant(0)]):
            return True
        case ast.Compare(left, [ast.Gt() | ast.GtE()], [right]):
            return type(right) is not ast.Constant and bool(
                guesses.COUNTS.search(ast.unparse(left))
            )
    return False


def _is_inverted(test: ast.Compare, is_option: bool) -> bool:
    right = test.comparators[0]
    value = right.value if isinstance(right, ast.Constant) else ...
    asks_for_nothing = value is None or (is_option and type(value) in (int, float) and value == 0)
    if asks_for_nothing:
        return isinstance(test.ops[0], (ast.Is, ast.Eq))
    return isinstance(test.ops[0], (ast.IsNot, ast.NotEq, ast.NotIn))
