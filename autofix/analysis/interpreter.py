"""The machine, with its parts wired together."""

import ast

from autofix.analysis.machine import NEXT, Args, Kwargs, Machine, OutOfWork
from autofix.analysis.python import assignments, attributes, calls
from autofix.analysis.python.expressions import EVALUATORS
from autofix.analysis.python.statements import RUNNERS
from autofix.analysis.values import Unknown, Value


class Interpreter(Machine):
    def eval(self, node: ast.expr) -> Value:
        evaluate = EVALUATORS.get(type(node))
        return evaluate(self, node) if evaluate else Unknown()

    def run(self, body: list[ast.stmt]) -> int:
        frame = self.frame
        self.work.budget -= len(body)
        if self.work.budget < 0:
            raise OutOfWork
        for statement in body:
            runner = RUNNERS.get(type(statement))
            if runner is not None:
                self.node = frame.statement = statement
                flow = runner(self, statement)
                if flow:
                    return flow
        return NEXT

    def call(self, callee: Value, args: Args, kwargs: Kwargs) -> Value:
        return calls.call(self, callee, args, kwargs)

    def attribute(self, owner: Value, name: str) -> Value:
        return attributes.attribute(self, owner, name)

    def assign(self, target: ast.expr, value: Value) -> None:
        assignments.assign(self, target, value)
