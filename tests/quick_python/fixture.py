import os

import pytest


@pytest.fixture(autouse=True)
def quick_python(monkeypatch):
    """Each Python that a test starts runs this folder's `sitecustomize.py`."""
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__), prepend=os.pathsep)
