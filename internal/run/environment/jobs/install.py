"""Installs Python requirements into the working folder, which becomes a layer.

Usage: install.py LAYER_DIR

It reads request.json beside it, and writes what it changed or left out to
outcome.json. install.cjs does the same for npm.
"""

from __future__ import annotations

import glob
import importlib.metadata
import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import time

HERE = os.getcwd()
CACHE = os.path.join(HERE, ".cache")  # on the layer's file system, so that uv can link from it
UV = shutil.which("uv")
# A user base builds on the image's packages, and its .pth files work. An image
# whose Python is a virtual environment has none, and gets a plain folder.
if site.ENABLE_USER_SITE:
    PACKAGES = sysconfig.get_path("purelib", "posix_user", {"userbase": HERE})
else:
    PACKAGES = os.path.join(HERE, "python")
ENVIRONMENT = dict(os.environ, PYTHONUSERBASE=HERE)

NOT_BUILT = "it, or a package that it needs, has no wheel for this Python and does not build from source here"
# The commonest complaints, which installers word at length.
CAUSES = {
    "No space left on device": "it is too large for a build: raise dependencies.build_memory",
    "Failed to (download and )?build|did not run successfully": NOT_BUILT,
    "no wheels with a matching": "it, or a package that it needs, has no wheel for this Python on Linux",
    "was not found in the package registry": "the index lacks it, or a package that it needs",
}
# Older versions are looked for this long in all, and this many series back for one package.
MEND_SECONDS = 90
MEND_SERIES = 3

with open(os.path.join(os.path.dirname(__file__), "request.json")) as file:
    REQUEST = json.load(file)
outcome: list[dict[str, object]] = []


def describe_image() -> None:
    """Lists the image's packages as installed. uv looks only where it installs."""
    for package in importlib.metadata.distributions():
        name = re.sub(r"[-_.]+", "_", package.metadata["Name"] or "")
        folder = os.path.join(PACKAGES, f"{name}-{package.version}.dist-info")
        if not name or glob.glob(os.path.join(PACKAGES, f"{name}-*")):
            continue
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}"]
        lines += [f"Provides-Extra: {extra}" for extra in package.metadata.get_all("Provides-Extra") or []]
        lines += [f"Requires-Dist: {requirement}" for requirement in package.requires or []]
        record = "".join(f"{os.path.basename(folder)}/{part},,\n" for part in ["METADATA", "RECORD", "IN_IMAGE"])
        os.makedirs(folder)
        for part, text in {"METADATA": "\n".join(lines) + "\n", "RECORD": record, "IN_IMAGE": ""}.items():
            with open(os.path.join(folder, part), "w") as file:
                file.write(text)


def install(lines: list[str], seconds: float = 0) -> str:
    """Returns the installer's complaint, or nothing if it succeeded."""
    for name, content in {"requirements": lines, "constraints": REQUEST["constraints"]}.items():
        with open(f"/tmp/{name}.txt", "w") as file:
            file.write("\n".join(content) + "\n")
    if UV:
        command = [UV, "pip", "install", "--python", sys.executable, "--cache-dir", CACHE, "--link-mode", "hardlink"]
        command += ["--no-config"]
        command += ["--prefix", HERE] if site.ENABLE_USER_SITE else ["--target", PACKAGES]
    else:
        command = [sys.executable, "-m", "pip", "install", "--no-compile", "--no-warn-script-location"]
        command += ["--user"] if site.ENABLE_USER_SITE else ["--upgrade", "--target", PACKAGES]
    command += ["-r", "/tmp/requirements.txt", "-c", "/tmp/constraints.txt"]
    if seconds:
        command = ["timeout", "-s", "KILL", str(int(seconds) + 1), *command]  # ends its compilers too
    process = subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    said = ""
    for line in process.stdout or []:
        print(line, end="")
        said += line
    if process.wait() == 0:
        return ""
    if "No space left on device" in said:
        shutil.rmtree(CACHE, ignore_errors=True)
    for pattern, cause in CAUSES.items():
        if re.search(pattern, " ".join(said.split())):
            return cause
    complaint = re.search(r"^\s*(×|error:|ERROR:)(.*)", said, re.M | re.S)
    return " ".join(re.sub(r"[│├╰─▶]", " ", complaint[2] if complaint else said).split()) or "the installer failed"


def add(installed: list[str], wanted: list[dict[str, str]]) -> list[str]:
    """Installs as much of wanted as goes with what is installed, and returns the lines of both."""
    lines = installed + [requirement["line"] for requirement in wanted]
    why = install(lines) if wanted else ""
    if not why:
        return lines
    if len(wanted) > 1:
        half = len(wanted) // 2
        return add(add(installed, wanted[:half]), wanted[half:])
    requirement = wanted[0]
    if requirement.get("granted"):
        sys.exit(1)
    instead = requirement.get("instead")
    if instead and not install(installed + [instead]):
        outcome.append({"name": requirement["name"], "why": why, "instead": instead})
        return installed + [instead]
    outcome.append({"name": requirement["name"], "why": why, "from_source": why == NOT_BUILT})
    return installed


def ask_python(*arguments: str) -> list[str]:
    """Returns the lines that Python prints, with the packages that are installed so far."""
    command = [sys.executable, "-B", "--check-hash-based-pycs", "always", *arguments]
    environment = ENVIRONMENT if site.ENABLE_USER_SITE else dict(ENVIRONMENT, PYTHONPATH=PACKAGES)
    with open("/tmp/answer", "w+", errors="replace") as answer:
        subprocess.call(command, env=environment, cwd="/tmp", stdout=answer, stderr=subprocess.DEVNULL)
        answer.seek(0)
        return answer.read(1 << 20).splitlines()


def failing_imports(otherwise: dict[str, str]) -> dict[str, str]:
    """Returns each of the skill's imports that fails, with the module at fault, or otherwise if one crashes."""
    lines = ask_python(os.path.join(os.path.dirname(__file__), "imports.py"), *REQUEST["imports"])
    if "done" not in lines:
        return otherwise
    return dict(line.split("\t")[:2] for line in lines if line.count("\t") > 1)


def remedy_for(module: str) -> str:
    """Returns a requirement that may bring back what a module lacks, or nothing."""
    if module in REQUEST["retired"]:
        return REQUEST["retired"][module]
    top = module.split(".")[0]
    owners = [
        package
        for package in importlib.metadata.distributions(path=[PACKAGES])
        if any(file.parts[0] in (top, top + ".py") for file in package.files or [])
    ]
    # In a namespace that several packages share, nothing says which one dropped a part.
    series = re.match(r"(0\.)*\d+", owners[0].version) if len(owners) == 1 else None
    return f"{normal_name(owners[0].metadata['Name'])}<{series[0]}" if series else ""


def normal_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def copy_layer(source: str, target: str) -> None:
    """Replaces the packages in one folder with links to those in another."""
    for name in ["bin", os.path.relpath(PACKAGES, HERE)]:
        shutil.rmtree(os.path.join(target, name), ignore_errors=True)
        if os.path.isdir(os.path.join(source, name)):
            shutil.copytree(os.path.join(source, name), os.path.join(target, name), True, copy_function=os.link)


def mend(lines: list[str]) -> bool:
    """Takes older versions where the newest have dropped what the skill imports, and reports whether it did.

    A version is kept only if it fits the requirements, mends an import and breaks no other.
    The system libraries that imports still lack go in the outcome.
    """
    granted = [requirement["name"] for requirement in REQUEST["requirements"] if requirement.get("granted")]
    failing, mended = failing_imports({}), False
    deadline, saved = time.monotonic() + MEND_SECONDS, os.path.join(HERE, ".saved")  # a full disk empties CACHE
    for module in list(failing):
        remedies: list[str] = []
        now = failing
        while module in now and len(remedies) < MEND_SERIES and time.monotonic() < deadline:
            remedy = remedy_for(now[module])
            if not remedy or remedy in remedies or normal_name(remedy) in granted:
                break
            if not remedies:
                copy_layer(HERE, saved)
            remedies.append(remedy)
            print(f"{module} cannot be imported, so trying {remedy}")
            if install(lines + remedies, max(deadline - time.monotonic(), 1)):
                break
            now = failing_imports(failing)
        if module in failing and module not in now and now.keys() < failing.keys():
            why = f"with its newest version, {module} cannot be imported"
            outcome.extend({"name": normal_name(line), "why": why, "instead": line} for line in reversed(remedies))
            lines, failing, mended = lines + remedies, now, True
        elif remedies:
            copy_layer(saved, HERE)
    shutil.rmtree(saved, ignore_errors=True)
    outcome.extend({"name": name, "library": True} for name in set(failing.values()) if re.match(r"lib.+\.so\b", name))
    return mended


def compile_bytecode() -> None:
    """Takes most of a build's time. Packages' own tests would double that, and no run imports them."""
    print("compiling bytecode")
    # The layer is read-only and keeps no times, so bytecode that Python would
    # check against a time would be compiled again in every run.
    options = ["-qqf", "--invalidation-mode", "unchecked-hash", "-x", "/tests/", "-j", str(min(os.cpu_count() or 1, 4))]
    subprocess.call([sys.executable, "-W", "ignore", "-m", "compileall", *options, PACKAGES])


def main() -> None:
    local = os.path.join(os.path.dirname(__file__), "local")
    if os.path.isdir(local):
        shutil.copytree(local, "/tmp/local")
    wanted = []
    for requirement in REQUEST["requirements"]:
        # What an index has under such a name is obsolete at best.
        if requirement["name"] in getattr(sys, "stdlib_module_names", ()) and not requirement.get("granted"):
            outcome.append({"name": requirement["name"], "why": "it is part of Python"})
        else:
            wanted.append(requirement)
    if UV:
        describe_image()
    installed = add([], wanted)
    compile_bytecode()
    if UV and REQUEST.get("imports") and shutil.which("timeout") and mend(installed):
        compile_bytecode()

    shutil.rmtree(CACHE, ignore_errors=True)
    for mark in glob.glob(os.path.join(PACKAGES, "*.dist-info", "IN_IMAGE")):
        shutil.rmtree(os.path.dirname(mark))
    if os.path.isdir("python/bin"):
        os.rename("python/bin", "bin")
    if site.ENABLE_USER_SITE and glob.glob(os.path.join(PACKAGES, "*")):
        # A run's own user base links to this, and so stays writable for pip.
        line = PACKAGES.replace(HERE, sys.argv[1], 1)
        if glob.glob(os.path.join(PACKAGES, "*.pth")):
            line = f"import site; site.addsitedir({line!r})"  # slower to start, but follows those
        with open("skilld.pth", "w") as file:
            file.write(line + "\n")
    with open("outcome.json", "w") as file:
        json.dump(outcome, file)


main()
