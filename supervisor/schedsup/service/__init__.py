"""The operations that the command line, the HTTP API, the dashboard and the library offer."""
