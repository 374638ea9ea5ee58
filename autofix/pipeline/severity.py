"""What the release of torch means for a hazard."""

from autofix.config.settings import Settings
from autofix.hazard import Hazard
from autofix.optable import releases
from autofix.source.project import Project


def breaks_here(hazard: Hazard, project: Project) -> bool:
    """Whether the torch of the project's environment makes one of its saves."""
    return releases.breaks_on(hazard.spared, project.environment.torch or releases.TABLE_RELEASE)


def is_error(hazard: Hazard, project: Project, settings: Settings | None) -> bool:
    if hazard.condition is not None:
        return False
    if settings is None or settings.target_torch is None:
        return breaks_here(hazard, project)
    return releases.breaks_from(hazard.spared, settings.target_torch)


def is_before_the_target(hazard: Hazard, settings: Settings) -> bool:
    target = settings.target_torch
    return target is not None and set(hazard.spared) >= set(releases.since(target))
