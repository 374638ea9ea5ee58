"""The built-in rules. Each module's docstring is its page."""

from . import (
    augmented_assignment,
    buffer_broadcast,
    carried_state,
    data_write,
    hidden_write,
    index_assignment,
    inplace_flag,
    inplace_method,
    leaf_write,
    multi_view_write,
    old_release,
    reused_buffer,
    step_before_backward,
)

# The first rule that matches claims a hazard, so the narrower ones come first.
RULES = (
    buffer_broadcast.RULE,
    leaf_write.RULE,
    multi_view_write.RULE,
    data_write.RULE,
    carried_state.RULE,
    step_before_backward.RULE,
    old_release.RULE,
    hidden_write.RULE,
    reused_buffer.RULE,
    inplace_flag.RULE,
    index_assignment.RULE,
    augmented_assignment.RULE,
    inplace_method.RULE,
)
