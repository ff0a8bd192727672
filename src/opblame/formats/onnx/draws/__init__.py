"""Seeded, valid uses of ops and of the patterns that runtimes fuse, for `opblame selftest`."""
