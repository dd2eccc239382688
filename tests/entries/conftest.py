from configs import entry, load, refusal  # noqa: F401
