"""The errors of the public API."""

from schedsup_actors.errors import RequestError, SchedsupError, StoreError, Unavailable

__all__ = ["RequestError", "SchedsupError", "StoreError", "Unavailable"]
