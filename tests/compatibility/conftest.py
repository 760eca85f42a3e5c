from isolation import github, own_environment, server  # noqa: F401
