"""Faults outside the graph: recordings, preprocessing, export."""
