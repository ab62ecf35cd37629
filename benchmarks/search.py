"""How long `Kernel.search` takes to find a fault that shows at few sizes, and to pass the sound twin.

Names on the command line choose among the kernels. The exit code is 1 if any answer is wrong.
"""

import sys
import time

from search_kernels import CASES


def timed(case, bad):
    """The result, and its CPU time with that of compiling the kernel."""
    start = time.process_time()
    found = case.make(bad).search(case.arguments, **case.ranges)
    return found, time.process_time() - start


if __name__ == "__main__":
    wrong = 0
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        (found, seconds), (twin, twin_seconds) = timed(case, True), timed(case, False)
        is_right = found.sizes == case.smallest and found.findings[0].kind == case.kind and not twin.findings
        wrong += not is_right
        print(
            f"{name:30} {seconds:4.1f} s, {found.launches:3} checks;",
            f"twin {twin_seconds:4.1f} s, {twin.launches:3} checks;",
            "right" if is_right else f"WRONG:\n{found}\n{twin}\n",
            found.sizes,
            flush=True,
        )
    print("target: each fault within 10 s, at its smallest sizes, and nothing for a twin")
    sys.exit(bool(wrong))
