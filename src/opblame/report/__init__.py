"""Views of a report: the terminal, JSON, a page and JUnit XML."""
