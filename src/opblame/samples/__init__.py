"""The inputs that a model is run on: read from the files that people have, or made up."""
