"""From what the user typed to a live target."""

import contextlib

from opblame.clock import Clock
from opblame.request import Progress, Side
from opblame.targets import config, environments, spec
from opblame.targets.logins import Login
from opblame.targets.target import Berth, Target
from opblame.targets.transport import Place, checked_env, ssh_words

__all__ = ["Target", "connect"]

# Among a side's environment variables: the folder on the target in which weights stay for the next diagnosis.
WEIGHT_CACHE = "OPBLAME_WEIGHT_CACHE"


def connect(side: Side, clock: Clock, progress: Progress = lambda doing: None) -> Target:
    """Returns after building the environment or logging in, if either is needed. The runtime imports meanwhile."""
    side = config.resolve(side)
    wanted, env = spec.parse(side.spec), checked_env(side.env)
    cache = env.pop(WEIGHT_CACHE, None) or None
    if side.ssh is None and side.via is None:
        python = side.python
        if python is None and wanted.version is not None:
            python = str(environments.python_for(wanted, clock, progress))
        return Target(Berth(wanted, Place(python=python), clock, env, cache), side.settings, env)

    login = None if side.ssh is None else Login.join(ssh_words(side.ssh))
    place = Place(python=side.python, ssh=side.ssh, via=side.via, ssh_options=login.options if login else ())
    berth = Berth(wanted, place, clock, env, cache, login)
    try:
        with login.turn if login else contextlib.nullcontext():
            progress("")  # A progress line would paint over a password prompt.
            target = Target(berth, side.settings, env)
            berth.connection(env).link.reached.wait()
        progress(f"Starting {wanted.runtime} on {place.name}")
    except BaseException:
        berth.close()
        raise
    return target
