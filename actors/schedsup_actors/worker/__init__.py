"""The code that runs in worker processes. It imports little, so that a worker starts quickly.

`launcher` runs commands and agents, `python` functions, and `caller` URLs.
"""
