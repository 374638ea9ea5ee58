"""Under the layer a program sees what it would see on the real disk, which stays as it was."""

import shutil
import subprocess
import sys

from guard_support import files
from support import write

PROGRAM = """
import glob, os, pathlib, random, sys

if sys.argv[1:]:
    from autofix.guard.files import FileGuard
    from autofix.guard.layer import Layer
    FileGuard(Layer(sys.argv[1] + "/layer", sys.argv[1:]), lambda: True).listen({})
import shutil

def put(mode):
    def act(path, other):
        with open(path, mode) as file:
            file.write(other)
    return act

def within(path, other):
    start = os.getcwd()
    os.chdir(path)
    try:
        pathlib.Path("a").write_text(other)
        return os.path.relpath(os.getcwd(), start)
    finally:
        os.chdir(start)

ACTIONS = [
    *map(put, ("w", "a", "x", "r+")), within, os.replace, shutil.copyfile,
    lambda path, other: os.makedirs(path),
    lambda path, other: os.remove(path),
    lambda path, other: os.rmdir(path),
    lambda path, other: shutil.rmtree(path),
    lambda path, other: os.truncate(path, 1),
    lambda path, other: os.symlink("c", path),
    lambda path, other: sorted(each.name for each in pathlib.Path(path).iterdir()),
]
random.seed(0)
for case in sorted(os.listdir()):
    os.chdir(case)
    for _ in range(25):
        paths = ["/".join(random.choices("abc", k=random.randint(1, 2))) for _ in range(2)]
        try:
            print(random.choice(ACTIONS)(*paths))
        except OSError:
            print("failed")
        for folder, _, names in sorted(os.walk(".")):
            found = (os.path.join(folder, name) for name in sorted(names))
            print(case, folder, [(p, os.path.exists(p) and open(p).read()) for p in found])
    os.chdir("..")
"""


def test_random_operations_agree_with_the_real_file_system(tmp_path):
    program = write(tmp_path / "program.py", PROGRAM, prelude="")
    for case in range(12):
        for name in ("a/a", "a/b/c", "b"):
            write(f"layered/{case}/{name}", name, prelude="")
    shutil.copytree("layered", "real")
    (scratch := tmp_path / "scratch").mkdir()
    before = files("layered")

    def run(folder, *args):
        done = subprocess.run([sys.executable, program, *args], cwd=folder, capture_output=True)
        assert not done.stderr
        return done.stdout.splitlines()

    assert run("layered", scratch) == run("real")
    assert files("layered") == before
