"""The fix for reduced precision: the same model with other ranges, scales or types in a few places."""
