"""From what the user typed to a live target."""

import contextlib

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.model.plugins import runtime_named
from opblame.request import Progress, Side
from opblame.targets import config, environments, spec
from opblame.targets.berth import Berth
from opblame.targets.logins import Login
from opblame.targets.shell import Shell
from opblame.targets.target import Target
from opblame.targets.transport import Place, checked_env, ssh_words

__all__ = ["Target", "connect"]

# Among a side's environment variables: the folder on the target in which weights stay for the next diagnosis, and the
# Python of this machine that has the runtime's converter.
WEIGHT_CACHE, CONVERTER_PYTHON = "OPBLAME_WEIGHT_CACHE", "OPBLAME_CONVERTER_PYTHON"


def connect(side: Side, clock: Clock, progress: Progress = lambda doing: None) -> Target:
    """Returns after building the environment or logging in, if either is needed. The runtime imports meanwhile."""
    side = config.resolve(side)
    wanted, env = spec.parse(side.spec), checked_env(side.env)
    cache, converter_python = (env.pop(name, None) or None for name in (WEIGHT_CACHE, CONVERTER_PYTHON))
    python, needs_only_a_shell = side.python, runtime_named(wanted.runtime).shell_script is not None
    if needs_only_a_shell and python is not None:
        raise UsageError(f"The target {wanted.runtime} uses no Python of its own. Leave --python out.")
    if side.ssh is None and side.via is None and python is None and wanted.version is not None:
        python = str(environments.python_for(wanted, clock, progress))

    login = None if side.ssh is None else Login.join(ssh_words(side.ssh))
    place = Place(python=python, ssh=side.ssh, via=side.via, ssh_options=login.options if login else ())
    berth = Berth(wanted, place, clock, env, cache, login, converter_python, progress)
    try:
        with login.turn if login else contextlib.nullcontext():
            if not place.is_local:
                progress("")  # A progress line would paint over a password prompt.
            if needs_only_a_shell:
                berth.shell, berth.env = Shell(place, env, clock), {}
            target = Target(berth, side.settings, env)
            if not (place.is_local or berth.shell):
                berth.connection(env).link.reached.wait()
                progress(f"Starting {wanted.runtime} on {place.name}")
    except BaseException:
        berth.close()
        raise
    return target
