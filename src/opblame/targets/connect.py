"""From what the user typed to a live target."""

from opblame.budget import Budget
from opblame.request import Progress, Side
from opblame.targets import environments, spec
from opblame.targets.target import Site, Target
from opblame.targets.transport import Place

__all__ = ["Target", "connect"]

# Among a side's environment variables: the folder on the target in which weights stay for the next diagnosis.
WEIGHT_CACHE = "OPBLAME_WEIGHT_CACHE"


def connect(side: Side, budget: Budget, progress: Progress = lambda doing: None) -> Target:
    """Returns once the worker is spawned, after building its environment if need be. It imports in the background."""
    wanted = spec.parse(side.spec)
    place = Place(python=side.python, ssh=side.ssh, via=side.via)
    if wanted.version is not None and place == Place():
        place = Place(python=str(environments.python_for(wanted, budget, progress)))
    env = dict(side.env)
    cache = env.pop(WEIGHT_CACHE, None) or None
    return Target(Site(wanted, place, budget, cache), side.settings, env)
