"""The CPU time from `autofix apply` to a verified patch, on real repositories.

    python benchmarks/apply.py FILE...

Each FILE holds a bug, in a checkout of its repository. Nothing is written. The repository's
definitions are loaded, so use code that you trust. The time is that of the command and its worker
together, with no cache and the default budget. It is held against that of `import torch`, which is
measured before each file. Needs a system with `resource`.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

APPLY = [sys.executable, "-P", "-m", "autofix", "apply", "--diff", "--no-cache", "--jobs", "1"]


def spent() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def import_seconds() -> float:
    start = spent()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return spent() - start


def measure(file: Path) -> tuple[float, list[str]]:
    """CPU seconds, and the verdict on each fix."""
    start = spent()
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = [*APPLY, "--output-format", "json", "--output-file", str(report), file.name]
        done = subprocess.run(command, cwd=file.parent, capture_output=True, text=True)
        if not report.exists():
            sys.exit(f"{file}: {done.stderr.strip()}")
        findings = json.loads(report.read_text())["findings"]
    verdicts = [each["verification"]["status"] for each in findings if each.get("verification")]
    return spent() - start, verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    files, times, imports = parser.parse_args().files, [], []
    print("| file | fixes | verified | CPU s |\n|---|---|---|---|")
    for file in files:
        imports.append(import_seconds())
        seconds, verdicts = measure(file.resolve())
        verified = verdicts.count("verified")
        print(f"| {file.name} | {len(verdicts)} | {verified} | {seconds:.1f} |", flush=True)
        if verdicts and verified == len(verdicts):
            times.append(seconds)
    if not times:
        sys.exit("no file got a verified patch")
    median, torch = statistics.median(times), statistics.median(imports)
    print(
        f"\n{len(times)} of {len(files)} files got a verified patch, in a median of "
        f"{median:.1f} CPU seconds and at most {max(times):.1f}.\n"
        f"`import torch` takes {torch:.1f}, so the median is {median / torch:.1f} times that."
    )


if __name__ == "__main__":
    main()
