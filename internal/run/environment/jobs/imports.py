"""Imports the modules given, and prints a line for each that lacks something.

A line has the module's name, the name of the module at fault and the error, with tabs between.
The error is empty if the module is a part of a package, such as a.b.c, that the package does not have.
A system library that the image lacks stands in place of the module at fault.
The last part may also be a function or a class. Parts of a module that failed are skipped.
The last line is "done", unless a module hung or crashed.
"""

import os
import re
import signal
import sys

SECONDS = 20


def complaint(module: str):
    try:
        __import__(module)
    except (ImportError, OSError) as error:
        library = re.search(r"\b(lib[\w.+-]+): cannot open shared object file", str(error))
        if library:
            return library[1], library[0]
        if not isinstance(error, ImportError):
            return None
        parent, _, last = module.rpartition(".")
        name = error.name or module
        if error.name == module and parent:
            return None if hasattr(sys.modules.get(parent), last) else (name, "")
        return name, "" if "." in name and module.startswith(f"{name}.") else " ".join(str(error).split())
    except AttributeError as error:
        if isinstance(getattr(error, "obj", None), type(sys)):
            return error.obj.__name__, " ".join(str(error).split())
    except BaseException:
        pass  # it may need a key or a display, which is no missing module
    return None


def try_imports(modules: list) -> None:
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # keeps what a module prints out of the report
    failed = ()
    for module in modules:
        why = None if module.startswith(failed) else complaint(module)
        if why is not None:
            failed += (module + ".",)
            print(module, *why, sep="\t", file=report)
    print("done", file=report)


# A module may hang or crash, so a child does the importing.
if os.fork() == 0:
    signal.alarm(SECONDS)
    try_imports(sys.argv[1:])
    os._exit(0)
os.wait()
