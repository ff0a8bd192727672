"""The program that runs beside the runtime. It is sent as source, and runs on Python 2.7 and 3.5+."""
