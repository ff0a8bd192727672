"""Fits what turns one side's input into the other's: a layout, a geometry, a channel order and a map of values."""
