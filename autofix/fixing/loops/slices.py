"""Repeat the statements behind a stale tensor at a later place, or move them there.

The repeated statements must read what they read before, and leave every other variable as it is.
"""

import ast
from dataclasses import dataclass
from itertools import takewhile

from autofix.analysis import guesses
from autofix.analysis.domain.graph import Storage, ancestors
from autofix.analysis.training.calls import name_of
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import AbstractTrace, Execution, Facts
from autofix.fixing.loops.dataflow import facts_of, flow_of, leaves_block, overwrites, trains_unseen
from autofix.fixing.loops.layout import Layout
from autofix.fixing.loops.modes import in_another_mode
from autofix.fixing.loops.move import Obstacle, first_line, listed
from autofix.portable.syntax.paths import Path, Uses, overlap
from autofix.source.edits import TextEdit, edited

_LOOPS = (ast.For, ast.While)
_CHANGES_RESULTS = ("autocast", "no_grad", "inference_mode", "no_sync", "no_backward_sync")
# Contexts that only set a mode. Another, such as Accelerate's `accumulate`, may count its uses.
_REPEATABLE = (*_CHANGES_RESULTS, "enable_grad", "set_grad_enabled", "record_function", "device")


@dataclass(eq=False)
class _Piece:
    """A statement that is taken whole or not at all."""

    statement: ast.stmt
    flow: Uses
    branches: tuple[list[ast.stmt], ...]
    """The blocks of the `if` statements around it, apart from those around the new place."""
    part: int | None = None
    """Which element it is of `a, b = x, y`."""


def slice_edits(
    clash: Clash, layout: Layout, place: Execution, is_after: bool
) -> tuple[TextEdit, ...]:
    """Raises `Obstacle` if the statements cannot be run again there."""
    region = _Region(clash.trace, layout, place.statement, is_after)
    time = place.end if is_after else place.begin
    making = [
        each
        for each in clash.trace.executions
        if each.frame is place.frame and each.end <= time and each.made & clash.tainted
    ]
    simple = {each.statement for each in making if not hasattr(each.statement, "body")}
    seeds = [each for each in region.pieces if simple.intersection(ast.walk(each.statement))]
    seeds += (each for each in region.pieces if _is_stale_too(each, clash, region))
    chosen = region.closure(seeds, _read_later(clash, place, time))
    if not chosen:
        origin = clash.origin(clash.stale[0]) or place
        reason = f"{first_line(origin.statement)} is in another function than the step"
        raise Obstacle(origin.module.path, origin.statement, reason)
    if not layout.stands_alone(place.statement):
        raise region.obstacle(place.statement, "it shares its line with another statement")
    for each in making:
        if each.statement in simple and in_another_mode(each, place, clash):
            reason = "its weights are frozen or in evaluation mode at only one of the two places"
            raise region.obstacle(each.statement, reason)
    moved = region.movable(chosen)
    for piece in chosen:
        is_repeated = piece not in moved or bool(region.loops_outside(piece))
        if problem := _unfit_to_run_again(piece, is_repeated, chosen, region):
            raise region.obstacle(piece.statement, f"{first_line(piece.statement)} {problem}")
        if writer := region.later_writer(piece, chosen):
            reason = f"it overwrites what {first_line(piece.statement)} would read again"
            raise region.obstacle(writer, reason)
    return region.edits(chosen, moved)


def _unfit_to_run_again(
    piece: _Piece, is_repeated: bool, chosen: list[_Piece], region: "_Region"
) -> str | None:
    statement, trace = piece.statement, region.trace
    facts = facts_of(statement, trace)
    if facts.kinds - {"differentiate", "switch"} or trains_unseen(statement, trace):
        return "would have to run again, and it trains"
    if facts.consumes and is_repeated:
        return "would have to run again, and it draws or collects data"
    if leaves_block(statement):
        return "may leave the block"
    if not region.layout.stands_alone(statement):
        return "shares its line with another statement"
    if region.changes_results(piece):
        return "would run in another mode of autograd"
    if context := region.counting_context(piece):
        return f"would enter {first_line(context)} a second time"
    if is_repeated and _adds_to_an_alias(piece, chosen):
        return "would add to the same tensor twice"
    if is_repeated and not all(_is_made_by(each, chosen, trace) for each in facts.changed):
        return "would have to run again, and it changes a tensor or a container that outlives it"
    return None


def _is_made_by(changed: object, chosen: list[_Piece], trace: AbstractTrace) -> bool:
    origin, statements = trace.first_seen.get(changed), {each.statement for each in chosen}
    if origin is None:
        return type(changed) is Storage  # One that only torch's layers handled.
    return any(each.statement in statements for each in origin.chain())


def _is_stale_too(piece: _Piece, clash: Clash, region: "_Region") -> bool:
    """Another loss of the same loop may use more of the forward pass that was left outside."""
    trace, loops = clash.trace, region.loops_outside(piece)
    if clash.loop is None or not loops:
        return False
    if not overlap(piece.flow.writes, flow_of(loops[0], trace).reads):
        return False
    if overlap(piece.flow.writes, _written_in(loops[0], trace)):
        return False
    if any(guesses.REFERENCE_NAME.search(str(path[-1])) for path in piece.flow.writes):
        return False
    made = (n for each in trace.executions if each.statement is piece.statement for n in each.made)
    weights = facts_of(loops[0], trace).updated.union(*(e.weights or () for e in clash.updates))
    updated = {trace.leaves.get(each) for each in weights}
    return any(node.leaf in updated for node in ancestors(made) if node.leaf)


def _read_later(clash: Clash, place: Execution, time: int) -> set[Path]:
    """The variables that the loss takes from before that moment."""
    reads: set[Path] = set()
    for each in reversed(clash.users):
        if each.frame is place.frame and each.end > time and not hasattr(each.statement, "body"):
            flow = flow_of(each.statement, clash.trace)
            reads = reads - flow.replaces | flow.reads
    return reads


class _Region:
    """The statements of a function that run before a place."""

    def __init__(
        self, trace: AbstractTrace, layout: Layout, place: ast.stmt, is_after: bool
    ) -> None:
        self.trace, self.layout, self.place, self.is_after = trace, layout, place, is_after
        self.scope = layout.file.scope_of(place)
        above = takewhile(lambda each: each is not self.scope.node, layout.ancestors(place))
        self.path = [each for each in [place, *above] if isinstance(each, ast.stmt)]
        self.before: list[ast.stmt] = []
        self.after: list[list[ast.stmt]] = []
        for statement in self.path:
            block = layout.block_of(statement)
            position = block.index(statement) + (statement is place and is_after)
            self.before[:0] = block[:position]
            self.after.append(block[position + (statement is not place) :])
        self.later = {p for block in self.after for s in block for p in flow_of(s, trace).reads}
        self.pieces = [piece for each in self.before for piece in self._split(each, (), set())]

    def _split(
        self, node: ast.stmt, branches: tuple[list[ast.stmt], ...], tests: set[Path]
    ) -> list[_Piece]:
        if self._opens(node):
            assert isinstance(node, (ast.If, ast.With))
            header: list[ast.AST] = [node.test] if isinstance(node, ast.If) else [*node.items]
            tests = tests.union(*(flow_of(each, self.trace).reads for each in header))
            return [
                piece
                for block in (node.body, getattr(node, "orelse", []))
                for each in block
                for piece in self._split(each, branches + (block,) * (type(node) is ast.If), tests)
            ]
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if _are_apart(targets, values):
                flows = [flow_of(each, self.trace) for each in targets]
                return [
                    _Piece(node, Uses(tests, flow.writes, flow.replaces), branches, position)
                    for position, flow in enumerate(flows)
                ]
        flow = flow_of(node, self.trace)
        flow.reads |= tests
        return [_Piece(node, flow, branches)]

    def _opens(self, node: ast.stmt) -> bool:
        if isinstance(node, ast.With) and any(each.optional_vars for each in node.items):
            return False
        inner = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
        return isinstance(node, (ast.If, ast.With)) and all(map(self.layout.stands_alone, inner))

    def loops_outside(self, piece: _Piece) -> list[ast.stmt]:
        """The loops around the new place that are not around the statement."""
        around = set(self.layout.ancestors(piece.statement))
        return [each for each in self.path[1:] if isinstance(each, _LOOPS) and each not in around]

    def changes_results(self, piece: _Piece) -> bool:
        around = set(self.layout.ancestors(piece.statement))
        entered = (each for each in self.path[1:] if type(each) is ast.With and each not in around)
        headers = " ".join(ast.unparse(item) for each in entered for item in each.items)
        return any(word in headers for word in _CHANGES_RESULTS)

    def later_writer(self, piece: _Piece, chosen: list[_Piece]) -> ast.stmt | None:
        """A statement on the way to the new place that changes one of its inputs in place."""
        trace, own = self.trace, facts_of(piece.statement, self.trace)
        between = (e.statement for e in self.pieces[self.pieces.index(piece) :] if e not in chosen)
        for each in [*between, *self.loops_outside(piece)]:
            facts = facts_of(each, trace)
            inputs = {c for c in facts.changed if not _is_made_by(c, chosen, trace)}
            if overwrites(Facts(changed=inputs), own):
                return each
        return None

    def counting_context(self, piece: _Piece) -> ast.expr | None:
        """One around the statement, which the new place is outside of."""
        around = (n for n in self.layout.ancestors(piece.statement) if isinstance(n, ast.With))
        contexts = (item.context_expr for n in around if n not in self.path for item in n.items)
        named = ((each, name_of(each) if isinstance(each, ast.Call) else "") for each in contexts)
        return next((each for each, name in named if not name.endswith(_REPEATABLE)), None)

    def closure(self, seeds: list[_Piece], sinks: set[Path]) -> list[_Piece]:
        """With all else that has to run again for them to read the same."""
        chosen, pieces = set(seeds), self.pieces
        while True:
            size = len(chosen)
            chosen |= self._between(chosen, sinks)
            written = {path for each in chosen for path in each.flow.writes}
            uses = [(pieces.index(each), path) for each in chosen for path in each.flow.reads]
            uses += [(len(pieces), path) for path in written if overlap([path], self.later)]
            for position, path in uses:
                rewritten = any(overlap([path], each.flow.writes) for each in pieces[position:])
                if rewritten or overlap([path], written):
                    sources = self._sources(position, path, chosen)
                    if sources is None:
                        writer = next(e for e in reversed(pieces) if overlap([path], e.flow.writes))
                        raise self.overwritten(path, writer.statement)
                    chosen.update(sources)
            if len(chosen) == size:
                break
        for each in chosen:
            for loop in self.loops_outside(each):
                written = _written_in(loop, self.trace)
                for path in sorted(each.flow.reads | each.flow.writes, key=_shown):
                    if overlap([path], written):
                        raise self.overwritten(path, loop)
        return [each for each in pieces if each in chosen]

    def obstacle(self, node: ast.stmt, reason: str) -> Obstacle:
        return Obstacle(self.layout.source.path, node, reason)

    def overwritten(self, path: Path, writer: ast.stmt) -> Obstacle:
        return self.obstacle(writer, f"it changes {_shown(path)}, which a second pass would read")

    def _between(self, chosen: set[_Piece], sinks: set[Path]) -> set[_Piece]:
        """Those that lead from a chosen statement to the loss, going by names alone."""
        derived: set[Path] = set()
        following = set()
        for piece in self.pieces:
            if piece in chosen or (
                overlap(piece.flow.reads, derived) and not self._cuts_graph(piece)
            ):
                following.add(piece)
                derived |= piece.flow.writes
            elif not piece.branches:
                derived -= piece.flow.replaces
        needed, found = set(sinks), set()
        for piece in reversed(self.pieces):
            if piece in chosen or overlap(piece.flow.writes, needed):
                found.add(piece)
                needed -= set() if piece.branches else piece.flow.replaces
                needed |= piece.flow.reads if piece in following else set()
        trains = {each for each in found if facts_of(each.statement, self.trace).kinds}
        return found & following - trains

    def _cuts_graph(self, piece: _Piece) -> bool:
        match getattr(piece.statement, "value", None):
            case ast.Call(ast.Attribute(_, "detach" | "item" | "numpy" | "size")):
                return True
            case ast.Attribute(_, "data" | "shape"):
                return True
        around = (n for n in self.layout.ancestors(piece.statement) if isinstance(n, ast.With))
        return any("no_grad" in ast.unparse(item) for each in around for item in each.items)

    def _sources(self, position: int, path: Path, chosen: set[_Piece]) -> list[_Piece] | None:
        """The statements that give a variable the value that it has there."""
        is_use = position < len(self.pieces)
        branches = self.pieces[position].branches if is_use else ()
        first = min(map(self.pieces.index, chosen))
        found: list[_Piece] = []
        for n in range(position - 1, -1, -1):
            piece = self.pieces[n]
            if not is_use and n < first:
                return found
            if overlap([path], piece.flow.writes):
                found.append(piece)
                whole = any(path[: len(each)] == each for each in piece.flow.replaces)
                if whole and all(any(b is own for own in branches) for b in piece.branches):
                    return found
        # A variable that only these statements set, as in both branches of an `if`, starts here.
        inside = {node for each in self.before for node in ast.walk(each)}
        name = path[0] if isinstance(path[0], str) and len(path) == 1 else None
        starts_here = name and inside.issuperset(self.scope.owner_of(name).bindings.get(name, ()))
        unchanged = not any(overlap([path], each.flow.writes) for each in self.pieces[position:])
        return found if starts_here or unchanged else None

    def movable(self, chosen: list[_Piece]) -> set[_Piece]:
        """Those whose results nothing reads before the new place, or beside it."""
        moved: set[_Piece] = set()
        for piece in reversed(chosen):
            rest = [e for e in self.pieces[self.pieces.index(piece) + 1 :] if e not in moved]
            around = set(self.layout.ancestors(piece.statement))
            level = next(n for n, s in enumerate(self.path) if self.layout.parent(s) in around)
            beside = [s for block in self.after[1 : level + 1] for s in block]
            reads = {path for each in rest for path in each.flow.reads}
            reads.update(*(flow_of(each, self.trace).reads for each in beside))
            for outer in self.path[1 : level + 1]:
                own = set(self.layout.block_of(self.path[self.path.index(outer) - 1]))
                others = (n for n in ast.iter_child_nodes(outer) if n not in own)
                reads.update(*(flow_of(each, self.trace).reads for each in others))
            skipped = any(leaves_block(each.statement) for each in rest)
            if piece.part is None and not skipped and not overlap(piece.flow.writes, reads):
                moved.add(piece)
        return moved

    def edits(self, chosen: list[_Piece], moved: set[_Piece]) -> tuple[TextEdit, ...]:
        layout, gone = self.layout, {each.statement for each in moved}
        texts = [
            layout.shifted(text, each, self.place)
            for each in self.before
            if (text := self._text(each, chosen, gone))
        ]
        removed = [node for each in self.before for node in self._removed(each, gone)]
        emptied = layout.empties_a_block(removed)
        if emptied:
            return self.edits(chosen, set())
        if None in texts:
            raise self.obstacle(self.place, "indenting the statements would change a string")
        text = "".join(filter(None, texts))
        if self.is_after:
            return (*layout.removals(removed), layout.below(self.place, text))
        commented = text.lstrip().startswith("#") or any(map(self.loops_outside, chosen))
        return (*layout.removals(removed), layout.above(self.place, text, commented))

    def _removed(self, node: ast.stmt, gone: set[ast.stmt]) -> list[ast.stmt]:
        if not self._opens(node):
            return [node] if node in gone else []
        inner = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
        found = [each for statement in inner for each in self._removed(statement, gone)]
        return [node] if found == inner else found

    def _renamed(self, node: ast.stmt, comments: bool) -> str:
        """Its loops get other variables, where theirs are in use at the new place."""
        layout = self.layout
        taken = {p[0] for p in flow_of(node, self.trace).counters if overlap([p], self.later)}
        names = [each for each in ast.walk(node) if type(each) is ast.Name and each.id in taken]
        starts = sorted(layout.range(each)[0] - layout.start(node, comments) for each in names)
        return edited(
            layout.lines_of(node, comments), [TextEdit("", n, n, "other_") for n in starts]
        )

    def _text(self, node: ast.stmt, chosen: list[_Piece], gone: set[ast.stmt]) -> str:
        """Its chosen statements, under their `if` and `with`. Comments go with what moves."""
        layout, moves = self.layout, self._removed(node, gone) == [node]
        if not self._opens(node):
            parts = [each.part for each in chosen if each.statement is node]
            if isinstance(node, ast.Assign) and parts and None not in parts:
                sides = [getattr(each, "elts", []) for each in (node.targets[0], node.value)]
                lines = [" = ".join(layout.text(side[n or 0]) for side in sides) for n in parts]
                return layout.written(lines, node)
            return self._renamed(node, moves) if parts else ""
        assert isinstance(node, (ast.If, ast.With))
        blocks = node.body, getattr(node, "orelse", [])
        body, otherwise = ("".join(self._text(s, chosen, gone) for s in each) for each in blocks)
        if not body and not otherwise:
            return ""
        header = layout.source.text[layout.start(node, moves) : layout.start(node.body[0])]
        text = header.rstrip() + layout.line_ending(node.lineno)
        text += body or layout.written(["pass"], node.body[0])
        if otherwise and not layout.text(blocks[1][0]).startswith("elif"):
            text += layout.written(["else:"], node)
        return text + otherwise


def _shown(path: Path) -> str:
    return listed([".".join(each for each in path if isinstance(each, str)) or "a container"])


def _adds_to_an_alias(piece: _Piece, chosen: list[_Piece]) -> bool:
    """After `loss = parts["loss"]`, `loss += x` changes the dict's tensor each time."""
    if not any(isinstance(node, ast.AugAssign) for node in ast.walk(piece.statement)):
        return False
    sources = (each.statement for each in chosen if each.flow.replaces & piece.flow.writes)
    references = (ast.Name, ast.Attribute, ast.Subscript)
    return any(isinstance(getattr(each, "value", None), references) for each in sources)


def _are_apart(targets: list[ast.expr], values: list[ast.expr]) -> bool:
    """`a, b = 0, 0` is two statements in one."""
    plain = all(isinstance(each, ast.Name) for each in targets)
    return plain and len(targets) == len(values) and all(type(v) is ast.Constant for v in values)


def _written_in(loop: ast.stmt, trace: AbstractTrace) -> set[Path]:
    written = flow_of(loop, trace).writes
    loops = (each for each in ast.walk(loop) if isinstance(each, ast.For))
    return written.union(*(flow_of(each.target, trace).writes for each in loops))
