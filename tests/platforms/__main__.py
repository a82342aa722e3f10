"""Set up another system or Python, and run pytest there. Other arguments go to pytest."""

import argparse
import sys

from tests.platforms.environments import Native, Qemu, Wine
from tests.platforms.requirements import DEPENDENCIES, OLDEST_DEPENDENCIES, extra

QUICK_TOOLS = ["array-api-strict", "hypothesis", "ml-dtypes", "psutil", "pytest", "pytest-xdist"]
KERNEL_TOOLS = [*QUICK_TOOLS, "numba", "scipy", "threadpoolctl"]

WHOLE = ["tests", "--ignore=tests/cuda"]
KERNELS = ["tests/cpu", "tests/test_vectors.py", "tests/ecosystem/test_numba.py"]
# These load every family, and meet all that depends on the system or on LLVM's release.
QUICK = [
    "tests/cpu/test_tracer.py",
    "tests/cpu/test_hostile_threads.py::test_a_handler_that_raises_during_first_calls_is_harmless[SIGINT]",
    "tests/cpu/test_hostile_threads.py::test_first_calls_work_on_a_thread_with_a_small_stack",
    "tests/cpu/test_hostile_threads.py::test_a_first_call_works_at_exit",
    "tests/cpu/test_cache.py::test_a_second_process_traces_nothing_and_gets_the_same_bits",
    "tests/cpu/test_cache.py::test_a_folder_that_others_can_write_to_is_not_used",
    "tests/test_properties.py::test_options_with_code_of_their_own_stay_between_guard_pages",
    "tests/ecosystem/test_numba.py",
    "tests/ecosystem/test_process.py::test_ctrl_c_ends_a_long_call_within_a_second_and_later_calls_work",
]


def platforms(quick):
    """Each platform's environment, and the tests that it runs unless others are named."""
    kernels = [*DEPENDENCIES, *KERNEL_TOOLS]
    windows = [*DEPENDENCIES, *(QUICK_TOOLS if quick else [*extra("test"), "numba"])]
    oldest = [*OLDEST_DEPENDENCIES, *KERNEL_TOOLS]
    return {
        "windows": (Wine("windows-quick" if quick else "windows", windows), WHOLE),
        "arm": (Qemu("arm", kernels), KERNELS),
        "oldest": (Native("oldest", ["python=3.11", "pip"], oldest), WHOLE),
        "newest": (Native("newest", ["python=3.15", "pip"], kernels), WHOLE),
        "free-threaded": (Native("free-threaded", ["python-freethreading", "pip"], kernels), WHOLE),
    }


def main():
    parser = argparse.ArgumentParser("tests.platforms", description=__doc__, allow_abbrev=False)
    parser.add_argument("platform", choices=platforms(quick=False))
    parser.add_argument("--quick", action="store_true", help="run only what CI runs")
    args, for_pytest = parser.parse_known_args()
    environment, tests = platforms(args.quick)[args.platform]
    environment.prepare()
    if not any(argument.startswith("tests") for argument in for_pytest):
        for_pytest += QUICK if args.quick else tests
    memory = f"cache_dir={environment.folder.name}/pytest"  # So ``--lf`` means this platform's.
    options = "-o", memory, "-p", "tests.platforms.sampling"
    return environment.run("-m", "pytest", *options, *for_pytest)


if __name__ == "__main__":
    sys.exit(main())
