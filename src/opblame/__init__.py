"""Finds where and why a neural network goes wrong on a runtime or device."""

from opblame.api import diagnose
from opblame.errors import OpblameError, TargetError, UsageError
from opblame.findings import Finding, Fix, Report
from opblame.request import Side

__all__ = ["Finding", "Fix", "OpblameError", "Report", "Side", "TargetError", "UsageError", "diagnose"]
