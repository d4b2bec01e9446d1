"""Create an environment in `.venv` if necessary, then run the demo or the tests in it, or build the manual.

python3 try.py demo
python3 try.py test
python3 try.py docs
python3 try.py setup    (installs every development extra, including PyTorch)
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT_DIRECTORY = Path(__file__).resolve().parent
ENVIRONMENT_DIRECTORY = ROOT_DIRECTORY / ".venv"
ENVIRONMENT_PYTHON = ENVIRONMENT_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
MIN_PYTHON_VERSION = (3, 15)
# Each task has the extras that it needs, and the module that it runs with its arguments.
TASKS = {
    "demo": ("", ["bychance", "demo"]),
    "test": ("[test]", ["pytest", "--numprocesses=2", "--dist=worksteal"]),
    "docs": ("[docs]", ["sphinx", "--fail-on-warning", "--fresh-env", "--quiet", "docs", "site"]),
    "setup": ("[test,check,deep,docs]", None),
}


def create_environment() -> None:
    """Create `.venv` if it is missing, and exit if the existing one has an unsupported version of Python."""
    if not ENVIRONMENT_PYTHON.exists():
        venv.create(ENVIRONMENT_DIRECTORY, symlinks=os.name != "nt")
    elif subprocess.call([ENVIRONMENT_PYTHON, "-c", f"import sys; sys.exit(sys.version_info < {MIN_PYTHON_VERSION})"]):
        sys.exit(f"{ENVIRONMENT_DIRECTORY} has a Python older than 3.15; delete that directory and run this again")


def install_package(extras: str) -> None:
    """Install bychance with `extras` into `.venv`, unless that was done with the current `pyproject.toml`."""
    requirement = f"{ROOT_DIRECTORY}{extras}"
    project_file = ROOT_DIRECTORY / "pyproject.toml"
    digest = hashlib.sha256(project_file.read_bytes() + requirement.encode()).hexdigest()
    installed_marker = ENVIRONMENT_DIRECTORY / f"installed-{digest[:16]}"
    if installed_marker.exists():
        return
    print("Installing into .venv ...", file=sys.stderr, flush=True)
    # This interpreter's pip installs into the environment, because some distributions lack `ensurepip`.
    pip_command = [sys.executable, "-m", "pip", "--python", str(ENVIRONMENT_PYTHON)]
    status = subprocess.call([*pip_command, "install", "--quiet", "--editable", requirement])
    if status:
        sys.exit(f"pip could not install {requirement} (exit status {status})")
    installed_marker.touch()


def main() -> int:
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit(f"bychance requires Python 3.15 or later; this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    task_name = sys.argv[1]
    extras, module_arguments = TASKS[task_name]
    create_environment()
    install_package(extras)
    if module_arguments is None:
        return 0
    working_directory = None if task_name == "demo" else ROOT_DIRECTORY
    return subprocess.call([ENVIRONMENT_PYTHON, "-m", *module_arguments, *sys.argv[2:]], cwd=working_directory)


if __name__ == "__main__":
    sys.exit(main())
