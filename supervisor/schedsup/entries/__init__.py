"""Entries of every source: their keys, the `EntrySpec`, and its compilation to a `Schedule`."""
