"""The user's backward hook on a model from a package, which then writes to the hook's view."""

from autofix.analysis.domain.graph import Conflict
from autofix.hazard import BACKWARD_HOOK, PackageWrite


def is_users_hook(conflict: Conflict) -> bool:
    origin = conflict.origin
    return origin is not None and origin[1] == BACKWARD_HOOK and origin[0][0].owned


def package_write(conflict: Conflict) -> PackageWrite | None:
    event = conflict.write
    if not is_users_hook(conflict) or event.site[0].owned:
        return None
    if event.configured is not None and event.configured[0].owned:
        return None
    module, node = event.configured or event.site
    span = module.source.span(node)
    if event.form != "flag":
        return PackageWrite(span, module.source.excerpt(span))
    return PackageWrite(span, f"{event.operation}(inplace=True)", True)
