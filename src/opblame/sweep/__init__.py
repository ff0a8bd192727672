"""Learning what a target gets wrong from drawn models, and holding that against a real one."""
