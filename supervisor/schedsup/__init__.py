"""A durable scheduler for AI-agent prompts and ordinary jobs."""
