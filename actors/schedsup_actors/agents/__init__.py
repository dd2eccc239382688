"""Adapters for the command lines of agents. Each is a module with a class named `Driver`."""
