"""A model against the one in another format that it was exported from."""
