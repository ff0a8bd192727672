"""A model with a state, run step after step."""
