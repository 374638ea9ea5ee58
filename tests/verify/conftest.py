from quick_python.fixture import quick_python  # noqa: F401
