"""How well a saved tensor fits the graph node that the error names.

For a saved result, that is the operation that saved it. For a saved input it is the last write, or
the view that was saved. Up to torch 1.9, and after a write under `no_grad`, it is the operation
that made the input. A tensor without a graph has no node.
"""

from typing import NamedTuple

from autofix.tracebacks import nodes
from autofix.tracebacks.failure import Failure

UNTOLD = 0.1
"""For a node that nothing in sight has, and that unseen code may have left."""


class Input(NamedTuple):
    """A tensor that was saved as an input and then written. None stands for what is not known."""

    write: str
    is_recorded: bool
    """Gradients were on at the write."""
    is_indirect: bool
    """The write goes through a view or an index."""
    is_view: bool | None
    has_graph: bool | None
    maker: str | None = None


def input_fit(failure: Failure, saved: Input) -> float:
    if failure.node is None:
        return 1.0
    if not (node := nodes.key(failure.node)):
        return 1.0 if failure.is_discrete else {False: 1.0, None: 0.5, True: 0.1}[saved.has_graph]
    if failure.is_discrete:
        return 0.0
    if node in nodes.VIEWS:
        # A linear layer gives a view if its input has more than two dimensions.
        return 0.02 if node == "t" else {True: 1.0, None: 0.4, False: 0.2}[saved.is_view]
    if saved.is_recorded and node in nodes.keys_of(saved.write):
        return 0.5 if node in nodes.RESULT_SAVERS else 1.0  # Far more often that saved its result.
    if saved.is_recorded and saved.is_indirect and node in nodes.SLICE_WRITES:
        return 1.0
    if saved.is_recorded and failure.names_writer:
        return 0.0
    if saved.maker is None:
        return UNTOLD * (0.2 if nodes.may_save_result(failure.node) else 1.0)
    # A maker that saves its result is judged as that.
    return 0.6 if node in nodes.keys_of(saved.maker) and node not in nodes.RESULT_SAVERS else 0.0


def result_fit(failure: Failure, saver: str, is_in_place: bool) -> float:
    """A result is saved at version 0, unless its saver is in-place."""
    if not nodes.is_of(failure.node or "", saver):
        # It may be composed of several operations, and its result have the node of the last.
        return 0.0 if nodes.RESULT_SAVERS.issuperset(nodes.keys_of(saver)) else UNTOLD / 2
    if failure.expected_version is None:
        return 1.0
    return 1.0 if is_in_place == bool(failure.expected_version) else 0.2


def weight_fit(failure: Failure) -> float:
    """A weight has no node. A linear layer saves its transpose, and initialising it is a write."""
    if failure.node is None:
        return 0.7
    node = nodes.key(failure.node)
    if failure.is_discrete or (node and node not in nodes.VIEWS):
        return 0.0
    is_matrix = not node or failure.shape is None or len(failure.shape) == 2
    return (1.0 if is_matrix else 0.1) * (0.15 if failure.expected_version == 0 else 1.0)
