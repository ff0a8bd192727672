"""What a platform will refuse or get wrong, told from the model alone."""
