"""A crontab, as another source of entries."""
