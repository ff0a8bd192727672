"""The errors that opblame raises. Each message names the cause and the next step."""


class OpblameError(Exception):
    """Nothing could be diagnosed. The command exits with status 2."""


class UsageError(OpblameError):
    """A model, input, setting or argument cannot be used as given."""


class TargetError(OpblameError):
    """The target could not be started, or the link to it was lost."""


class OutOfTime(Exception):
    """The time ran out. What has been proven so far stands."""
