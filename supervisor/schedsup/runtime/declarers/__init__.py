"""Entries declared in code, by the owner of a state and by the processes that stand by."""
