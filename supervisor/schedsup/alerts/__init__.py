"""Delivery of alerts (notifications and pings): the outbox, and each receiver's format."""
