"""The engine's data: definitions, jobs, records, messages and errors."""
