"""Health checks, Prometheus metrics, and what systemd is told."""
