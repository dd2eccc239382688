from served import api, contract_file, served  # noqa: F401
