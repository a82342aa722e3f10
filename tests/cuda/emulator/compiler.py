"""Building template instances with g++, many at a time, since each start of it is slow."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"
BASIC_FLAGS = [
    *("-std=c++17", "-O0", "-g1", "-pipe", "-shared", "-fPIC", "-Werror", "-Wno-psabi"),
    *("-ffp-contract=off", "-fno-exceptions", "-fno-strict-aliasing", "-fstack-reuse=none"),
]
MOST_TOGETHER = 100  # which bounds the memory that g++ takes
SHARED = re.compile(r"__shared__ ([^;\[]+) (\w+)((?:\[[^\]]+\])*);")


def for_host(code):
    """Rewrite the two things that a macro cannot. Line numbers stay as they are."""
    poisoned = (
        r"static \1 \2\3; static unsigned long \2_seen; "
        r"host::poison_shared(\2, sizeof \2, &\2_seen);"
    )
    return SHARED.sub(poisoned, code.replace("#include <cuda_fp16.h>", ""))


def run_compiler(*arguments, unit=None):
    done = subprocess.run(["g++", *arguments], input=unit, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Compiler:
    runner_flags = ("-O1", "-lasan")
    kernel_flags = (
        *BASIC_FLAGS,
        *(
            SANITIZERS,
            "-fno-sanitize-recover=all",
            "-fno-sanitize=null,object-size,pointer-overflow",
        ),
    )

    def __init__(self, folder):
        self.folder = folder
        self.wanted = defaultdict(dict)  # source: names
        self.built = {}  # (source, name): (library, entry)

    def runner(self):
        program = self.folder / "runner"
        if not program.exists():
            run_compiler(
                "-rdynamic", HERE / "runner.cpp", "-o", program, *self.runner_flags, "-ldl"
            )
        return program

    def want(self, code, name):
        if (code, name) not in self.built:
            self.wanted[code][name] = None

    def locate(self, code, name):
        """Where an instance is. It is built along with others that are wanted of its source."""
        if (code, name) not in self.built:
            names = [name, *(other for other in self.wanted.pop(code, ()) if other != name)]
            self.wanted[code] = dict.fromkeys(names[MOST_TOGETHER:])
            self.build(code, names[:MOST_TOGETHER])
        return self.built[code, name]

    def build(self, code, names):
        library = self.folder / f"{len(self.built)}.so"
        entries = ",\n".join(f"[] {{ host::call(&{name}); }}" for name in names)
        # With internal linkage, ASan guards the shared arrays of templates too.
        unit = f"namespace {{\n{for_host(code)}\n}}\nvoid (*entries[])() = {{{entries}}};\n"
        source = ("-include", HERE / "cuda_host.h", "-x", "c++", "-")
        run_compiler(*self.kernel_flags, *source, "-o", library, unit=unit)
        self.built |= {(code, name): (library, entry) for entry, name in enumerate(names)}
