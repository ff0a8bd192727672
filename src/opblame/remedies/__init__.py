"""One family of fixes a file, the search among them, and the check that verifies the result."""
