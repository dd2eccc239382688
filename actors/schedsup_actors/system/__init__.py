"""What the engine needs of the operating system: processes, users, files, threads and HTTP."""
