"""The machine, with its parts wired together."""

import ast

from autofix.analysis.domain.values import Choice, Unknown, Value
from autofix.analysis.execution.machine import NEXT, Machine, OutOfWork
from autofix.analysis.python import assignments, attributes, calls
from autofix.analysis.python.expressions import EVALUATORS
from autofix.analysis.python.statements import RUNNERS


class Interpreter(Machine):
    def eval(self, node: ast.expr) -> Value:
        if type(node) is ast.Name:  # Nearly half of all nodes, and mostly local.
            value = self.frame.scope.slots.get(node.id)
            if value is not None and type(value) is not Choice:
                return value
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

    call = calls.call
    attribute = attributes.attribute
    assign = assignments.assign
