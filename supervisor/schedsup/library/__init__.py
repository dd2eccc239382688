"""The scheduler inside a Python program."""
