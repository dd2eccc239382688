"""A state and the definitions in force on it: how it is found, locked, read and edited."""
