"""Records what an application feeds its models. It runs inside the application, and obeys the worker's rules."""
