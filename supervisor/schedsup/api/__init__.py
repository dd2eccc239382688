"""The HTTP API. Importing this or `run_socket` loads no HTTP library."""
