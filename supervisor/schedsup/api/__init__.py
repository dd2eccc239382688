"""The HTTP API and its client. Importing this, `address` or `listener` loads no HTTP library."""
