"""One module a runtime, found by name. Each defines `Runtime`, a subclass of `adapter.Adapter`."""
