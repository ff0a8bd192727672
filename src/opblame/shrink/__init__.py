"""From a failing piece to the smallest that fails the same way, and what the fault depends on."""
