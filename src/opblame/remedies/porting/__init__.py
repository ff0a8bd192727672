"""Rewrites that make a model pass a platform's rules, with no target to try them on."""
