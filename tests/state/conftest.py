from served import api, served  # noqa: F401
