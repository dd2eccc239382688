"""Replicas that share their work through PostgreSQL, which does all of the coordinating."""
