"""Notifications and pings: the outbox, and how each kind of URL is told."""
