"""The v1 schedule contract: resources, their rules and their files."""
