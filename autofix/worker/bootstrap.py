"""The script that starts the worker. Any Python must be able to read it, to say that it is too old.

It loads `autofix` by path, and without its `__init__.py`, which needs the tool's own environment.
"""

import os
import sys
import types

if __name__ == "__main__":
    if sys.version_info < (3, 8):  # noqa: UP036
        print('autofix ["Greeting", {"missing": "Python 3.8 or later"}]')
        sys.exit()
    folder = os.path.dirname(os.path.abspath(__file__))
    # This folder's modules must not hide those of the user.
    sys.path[:] = [each for each in sys.path if os.path.realpath(each) != os.path.realpath(folder)]
    sys.modules["autofix"] = package = types.ModuleType("autofix")
    package.__path__ = [os.path.dirname(folder)]
    from autofix.worker.main import serve

    serve()
