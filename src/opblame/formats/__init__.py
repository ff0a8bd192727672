"""Model formats, behind the protocols in `graph` and `trial`."""
