"""The engine of schedsup: actors, and the pure rules that they follow."""
