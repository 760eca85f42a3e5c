from isolation import github, own_environment, server  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="add what is new to the records in abi/")
