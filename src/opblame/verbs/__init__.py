"""Each verb as the order of its questions."""
