"""A prebuilt TensorRT engine. It can be run, and never read or cut."""
