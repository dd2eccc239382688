"""Operating-system helpers: processes, users, files, threads and HTTP."""
