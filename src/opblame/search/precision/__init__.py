"""What less precision costs the outputs by the user's metric, and at which roundings."""
