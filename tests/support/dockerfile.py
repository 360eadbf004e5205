"""Reads deploy/Dockerfile. As a program, it runs those steps in a clean Debian root.

Usage, as root: python tests/support/dockerfile.py FOLDER [ARG=VALUE ...]

FOLDER comes from `debootstrap --variant=minbase bookworm FOLDER`. PIP_* variables are passed on.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
DEBIAN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def instructions():
    text = re.sub(r"(?m)^\s*#.*\n", "", (ROOT / "deploy/Dockerfile").read_text())
    return [line.split(None, 1) for line in text.replace("\\\n", "").splitlines() if line]


def last(kind):
    return [rest for word, rest in instructions() if word == kind][-1]


def assigned(text, known):
    pairs = (word.split("=", 1) for word in shlex.split(text))
    return {name: Template(value).substitute(known) for name, value in pairs}


def image_environment(path):
    variables = {"PATH": path}
    for word, rest in instructions():
        if word == "ENV":
            variables |= assigned(rest, variables)
    return variables


def copy(root, *sources, to):
    target = root / to.lstrip("/")
    for source in (path for pattern in sources for path in ROOT.glob(pattern)):
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)


def build(root, arguments):
    variables = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    variables |= {"PATH": DEBIAN_PATH, "HOME": "/root"}
    (root / "etc/hosts").touch()  # for containers to mount their own over
    for word, rest in instructions():
        print(word, rest, flush=True)
        if word == "ENV":
            variables |= assigned(rest, variables)
        elif word == "ARG":
            variables |= assigned(rest, variables) | arguments
        elif word == "COPY":
            *sources, to = rest.split()
            copy(root, *sources, to=to)
        elif word == "RUN":
            subprocess.run(["chroot", root, "/bin/sh", "-c", rest], env=variables, check=True)
        else:
            assert word in ("FROM", "USER", "WORKDIR", "CMD"), f"{word} is not understood"


if __name__ == "__main__":
    build(Path(sys.argv[1]), dict(word.split("=", 1) for word in sys.argv[2:]))
