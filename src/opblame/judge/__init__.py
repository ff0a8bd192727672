"""What is true: the float64 replay, and the rounding budgets around it."""
