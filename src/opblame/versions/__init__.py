"""Which releases of a runtime show a reproducer's fault."""
