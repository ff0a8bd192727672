"""A folder that shows one fault with nothing but numpy and the runtime."""
