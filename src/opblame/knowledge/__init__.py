"""What is known of runtimes and platforms."""
