"""Settings are fields of RewriterConfig, and a few of the session's own."""

from __future__ import absolute_import, division

from ....worker.adapter import BadUsage, as_bool, as_int, as_names, unknown
from ....worker.hints import Any  # noqa: F401
from .loading import OF_THE_SESSION


def owners_in(config):
    # type: (Any) -> dict[str, Any]
    """The message that holds each setting."""
    rewriter, classic = config.graph_options.rewrite_options, config.graph_options.optimizer_options
    owners = {
        field.name: owner
        for owner in (classic, rewriter)
        for field in owner.DESCRIPTOR.fields
        if not field.message_type
    }
    owners.update(dict.fromkeys(OF_THE_SESSION, config))
    return owners


def checked(config, settings, version):
    # type: (Any, dict[str, Any], str) -> dict[str, Any]
    owners, typed = owners_in(config), {}
    for key, value in settings.items():
        if key not in owners:
            advice = "It takes the fields of RewriterConfig, such as constant_folding=OFF."
            raise unknown("TensorFlow %s has no setting" % version, key, list(owners), advice)
        typed[key] = _typed(owners[key], key, value)
    return typed


def _typed(owner, key, value):
    # type: (Any, str, Any) -> Any
    field = owner.DESCRIPTOR.fields_by_name[key]
    if field.enum_type:
        names = [choice.name for choice in field.enum_type.values]
        word = {"true": "ON", "false": "OFF"}.get(str(value).lower(), str(value).upper())
        for choice in field.enum_type.values:
            if word in (choice.name, str(choice.number)):
                return str(choice.name)
        raise BadUsage("The setting %s takes one of %s, not '%s'." % (key, ", ".join(names), value))
    if hasattr(getattr(owner, key), "extend"):
        return as_names(key, value)
    if field.type == field.TYPE_BOOL:
        return as_bool(key, value)
    return str(value) if field.type == field.TYPE_STRING else as_int(key, value)
