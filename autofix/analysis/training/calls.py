"""Tell from a call that has just run what it did to weights, gradients and modes."""

import ast
from collections.abc import Sequence

from autofix.analysis import guesses
from autofix.analysis.domain.graph import Conflict
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.torch_values import Optimizer, Tensor
from autofix.analysis.domain.values import Const, Seq, Unknown, Value, constant
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import held, make_leaf, nodes_of
from autofix.analysis.training.owners import Owners, is_weight
from autofix.analysis.training.trace import UPDATES, AbstractTrace, Event, Execution, Kind, Weight
from autofix.analysis.training.unresolved import UnresolvedCode
from autofix.analysis.training.variables import graphs_in, member
from autofix.portable.syntax.paths import GROWING_METHODS

BACKWARD_NAMES = ("backward", "manual_backward")
_CLIPPING = ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_", "clip_gradients", "unscale_")
_NO_USE_OF_WEIGHTS = ("parameters", "named_parameters", "modules", "children", "to", "scale")


def name_of(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


class CallReader:
    def __init__(self, vm: Machine, trace: AbstractTrace, values: dict[ast.AST, Value]) -> None:
        self.vm, self.trace, self.values = vm, trace, values
        self.owners = Owners(vm, trace, values)
        self._of = self.owners.of
        self.unresolved = UnresolvedCode(vm, trace, self.owners)
        self.called: dict[ast.AST, Value] = {}
        """The callee of each call, when it was last run."""
        self.followed: set[ast.AST] = set()
        """The calls that, when last run, went into resolved code."""
        self.modes: frozenset[tuple[object, str]] = frozenset()
        self._writes = 0
        self._wrapped: dict[Value, frozenset[Weight]] = {}
        """Schedulers and other unknown objects, with the weights that they were built on."""
        self._scalers: set[Value] = set()

    def read(self, at: Execution, call: ast.Call, result: Value, conflicts: list[Conflict]) -> None:
        name = name_of(call)
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        arguments = [*call.args, *(each.value for each in call.keywords)]
        optimizer = self._stepped(call, owner) if name == "step" else None
        if optimizer is not None:
            self._add("step", at, call, self.owners.weights_of(optimizer)).optimizer = optimizer
        elif call in self.followed:
            self.unresolved.note_followed(at, call)
            if name == "step" and at.facts.kinds == {"touch", "write"}:
                self._add("step", at, call, frozenset(at.facts.updated))
            at.facts.used.update(*map(self.owners.known, self._containers(call, owner)))
        elif name in BACKWARD_NAMES or (name == "grad" and arguments):
            self._backward(at, call, owner, conflicts)
        elif name == "zero_grad" and owner is not None:
            self._add("clear", at, call, self.owners.weights_of(owner))
        elif name == "zero_" and (weight := _whose_gradient(owner)) is not None:
            self._add("clear", at, call, self.owners.weights_of(weight))
        elif name in _CLIPPING and arguments:
            self._add("touch", at, call, self.owners.weights_of(arguments[0]))
        elif name == "update" and self._scalers.intersection(self._of(owner)):
            self._add("rescale", at, call, None)
        elif name in ("toggle_optimizer", "untoggle_optimizer"):
            self._switch("toggle", at, call, [self], name, name[0] == "t")
        elif name in ("eval", "train", "requires_grad_") and owner is not None:
            on = name != "eval" and (not arguments or self._constant(arguments[0]) is True)
            what = "frozen" if name == "requires_grad_" else "evaluating"
            if what == "evaluating" or self.owners.may_be_weights(owner):
                self._switch("switch", at, call, self._of(owner), what, not on)
                if what == "frozen" and arguments:
                    self._thaw_if_undecided(owner, self._of(arguments[0]))
        else:
            self._other(at, call, owner, arguments, result)
            if call in self.called:
                self.unresolved.note_call(at, call, self.called[call], result)
        self.read_writes(at, call)

    def read_writes(self, at: Execution, node: ast.AST) -> None:
        """Account for the writes to weights since the last call."""
        writes, self._writes = self.vm.graph.writes[self._writes :], len(self.vm.graph.writes)
        writes = [
            each
            for each in writes
            if each.form != "hidden" and is_weight(each.tensor) and not each.frame.in_constructor
        ]
        if writes:
            written = frozenset(each.tensor.storage for each in writes)
            event = self.trace.events[-1] if self.trace.events else None
            if event is None or event.node is not node or event.kind != "step":
                restores = writes[0].operation == "load_state_dict"
                event = self._add("restore" if restores else "write", at, node, written)
            self.trace.updates.update(dict.fromkeys(writes, event))

    def read_attribute(self, at: Execution, node: ast.Attribute) -> None:
        statement = at.statement
        clears = isinstance(statement, ast.Expr) and ".zero_(" in ast.unparse(statement)
        if node.attr == "grad" and not clears and not isinstance(statement, ast.If):
            if self.owners.may_be_weights(node.value):
                self._add("touch", at, node, self.owners.weights_of(node.value))

    def read_store(self, at: Execution, target: ast.Attribute, values: list[Value]) -> None:
        if target.attr == "grad":
            cleared = all(type(each) is Const for each in values)
            self._add(
                "clear" if cleared else "touch", at, target, self.owners.weights_of(target.value)
            )
        elif target.attr == "requires_grad" and self.owners.may_be_weights(target.value):
            frozen = not all(constant(each) is True for each in values)
            self._switch("switch", at, target, self._of(target.value), "frozen", frozen)
            self._thaw_if_undecided(target.value, values)

    def _thaw_if_undecided(self, owner: ast.expr, flags: list[Value]) -> None:
        """A repair has to hold once a warm-up is over, and the weights are in the graph."""
        if not all(type(each) is Const for each in flags):
            for each in self._of(owner):
                for weight in [each] if type(each) is Tensor else weights.parameters(self.vm, each):
                    make_leaf(weight, True)

    def _add(
        self, kind: Kind, at: Execution, node: ast.AST, found: frozenset[Weight] | None
    ) -> Event:
        event = Event(kind, at, node, self.vm.paths.path_condition, found)
        event.is_past_limits = self.vm.work.exhausted
        self.trace.events.append(event)
        at.facts.kinds.add(kind)
        if kind in UPDATES:
            at.facts.updated |= found or set()
        return event

    def _constant(self, node: ast.expr) -> object:
        return constant(self.values.get(node))

    def _stepped(self, call: ast.Call, owner: ast.expr | None) -> ast.expr | None:
        """The optimizer of `opt.step()` or `scaler.step(opt)`."""
        for node in filter(None, [*call.args[:1], owner]):
            for value in self._of(node):
                hidden = value in self.owners.hidden and value not in self._wrapped
                if Optimizer in (type(value), type(getattr(value, "base", None))) or hidden:
                    self._scalers.update(self._of(owner) if node is not owner else ())
                    return node
        unknown = (each for each in self._of(owner) if each not in self._wrapped)
        bare = owner and not call.args and not guesses.SCHEDULER_NAME.search(ast.unparse(owner))
        return owner if bare and Unknown in map(type, unknown) else None

    def _backward(
        self, at: Execution, call: ast.Call, owner: ast.expr | None, conflicts: list[Conflict]
    ) -> None:
        given = {each.arg: each.value for each in call.keywords}
        options = [given.get("retain_graph"), given.get("create_graph"), *call.args[1:3]]
        kind: Kind = "differentiate" if name_of(call) == "grad" else "backward"
        confined = self.owners.weights_of(given["inputs"]) if "inputs" in given else None
        event = self._add(kind, at, call, confined)
        for node in (owner, *call.args[:1], given.get("outputs"), given.get("tensors")):
            found = (each for value in self._of(node) for _, each in held(value, 1, False))
            event.starts = event.starts or tuple(n for each in found for n in nodes_of(each))
        event.retains = any(each and self._constant(each) is True for each in options)
        event.conflicts = conflicts
        for each in self.vm.graph.freeing[-1:]:
            self.trace.updates.setdefault(each.event, event)

    def _switch(
        self,
        kind: Kind,
        at: Execution,
        node: ast.AST,
        owners: Sequence[object],
        what: str,
        on: bool,
    ) -> None:
        switched = (self.owners.known(each) if isinstance(each, Value) else () for each in owners)
        keys = (
            key for owner, known in zip(owners, switched, strict=True) for key in known or [owner]
        )
        named = {(each, what.removeprefix("un")) for each in keys}
        at.facts.switched.update(key for key, _ in named if kind == "switch")
        modes = self.modes | named if on else self.modes - named
        if modes != self.modes:
            self.modes = modes
            self._add(kind, at, node, None)

    def _callees(self, call: ast.Call, owner: ast.expr | None) -> list[Value]:
        if owner is None:
            return self._of(call.func)
        return [part for each in self._of(owner) for part in member(each, name_of(call))]

    def _containers(self, call: ast.Call, owner: ast.expr | None) -> list[Value]:
        """A `Sequential` runs layers without a statement for each."""
        return [each for each in self._callees(call, owner) if type(each) is Seq]

    def _other(
        self,
        at: Execution,
        call: ast.Call,
        owner: ast.expr | None,
        arguments: list[ast.expr],
        result: Value,
    ) -> None:
        name, facts, receivers = name_of(call), at.facts, self._of(owner)
        callees = self._callees(call, owner) or receivers
        given = [value for each in arguments for value in self._of(each)]
        own = [] if name in _NO_USE_OF_WEIGHTS else callees
        involved = frozenset().union(
            *(self._wrapped.get(each) or self.owners.known(each) for each in (*own, *given))
        )
        facts.used |= involved
        if type(result) is Optimizer and arguments:
            self._note_model(result, arguments[0])
        elif type(result) is Unknown and not result.grad and involved:
            self._wrapped[result] = involved
        if name == "list":
            self.trace.lists.add(result)
        if name in GROWING_METHODS and isinstance(at.statement, ast.Expr):
            at.made.update(*(nodes for each in given for nodes in graphs_in(each).values()))
            if not isinstance(owner, ast.Name):
                facts.stores.update((each, None) for each in receivers)
                facts.consumes = True
        if name == "step" and not graphs_in(result):
            self._add("schedule", at, call, None)
        text = unparsed(call.func)
        is_noise = at.frame.in_forward and "random." in text  # As dropout's is.
        draws = guesses.DRAWS_DATA.search(text) and not is_noise
        facts.consumes |= bool(draws) and not graphs_in(result)

    def _note_model(self, optimizer: Optimizer, source: ast.expr) -> None:
        match source:
            case ast.Call(ast.Attribute(model, "parameters"), []) if len(self._of(model)) == 1:
                key = self.owners.known(optimizer)
                self.trace.models[key] = model, self._of(model)[0]


def _whose_gradient(node: ast.expr | None) -> ast.expr | None:
    """The `p` of `p.grad` and `p.grad.data`."""
    while isinstance(node, ast.Attribute):
        if node.attr == "grad":
            return node.value
        node = node.value
    return None
