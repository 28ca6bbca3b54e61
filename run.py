"""Sets up `.venv` from the pinned requirements, and runs something in it. It needs only Python 3.11 or newer.

python3 run.py demo      or any other sqai-defs command
python3 run.py test      the tests; further arguments go to pytest
python3 run.py bench     the benchmarks
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def set_up() -> None:
    """Does nothing while the requirements are what they were last time."""
    pinned = b"".join((ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    wanted, marker = hashlib.sha256(pinned + bytes(ROOT)).hexdigest(), VENV / "installed"
    if marker.exists() and marker.read_text() == wanted:
        return
    print("Installing into .venv, which takes a minute or two …", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    # pip, because it follows the machine's own settings for mirrors and certificates. The pins are already resolved.
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*install, "-r", "requirements.txt", "-e", "."], cwd=ROOT, check=True)
    marker.write_text(wanted)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("sqai-defs needs Python 3.11 or newer.")
    try:
        set_up()
    except subprocess.CalledProcessError:
        sys.exit("The installation failed; the reason is above.")
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    if arguments[:1] == ["test"]:
        os.chdir(ROOT)
        os.execv(
            PYTHON, [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses=4", "--dist=loadfile", *arguments[1:]]
        )
    if arguments[:1] == ["bench"]:
        os.chdir(ROOT)
        os.execv(PYTHON, [PYTHON, "-m", "benchmarks", *arguments[1:]])
    os.execv(PYTHON, [PYTHON, "-m", "sqai_defs", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
