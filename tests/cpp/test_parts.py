"""`run` reads only the functions of a large C++ kernel that a launch reaches, with the results of the whole."""

import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner

import ptile as pt
from ptile.cli import app
from ptile.cpp.reader import call_graph, kernel_file
from tests.support.cpp import load_cpp

# `arm<N>` adds N to the block's element. Each takes the same share of the kernel.
ARMS = """template <int N> void arm(int* out) {
    if (get_block_idx() > 5) return;
    int value = N;
    for (int k = 0; k < N; ++k) value = value * (k >= 0) + (k < 0) * (k + 1) * (k + 2);
    out[16 * get_block_idx()] += value;
}
template <int N> bool tried(int* out, int n) { return n == N && (arm<N>(out), true); }
template <int... N> void any_of(int* out, int n) { (tried<N>(out, n) || ...); }
template <int... N> void each_of(int* out, int n) { ((n == N ? arm<N>(out) : void()), ...); }
template <int N> void from(int* out, int n) {
    if (n <= N) return arm<N>(out);
    if constexpr (N < 8) from<N + 1>(out, n);
}
"""
SWITCH = "switch (n) { case 1: arm<1>(out); break; case 2: arm<2>(out); case 3: arm<3>(out); break; %s }"
SWITCH %= " ".join(f"case {n}: return arm<{n}>(out);" for n in range(4, 9))


@pytest.fixture(autouse=True)
def small_kernels_have_parts(monkeypatch):
    monkeypatch.setattr(call_graph, "LARGE", 200)
    monkeypatch.setattr(call_graph, "_SMALL", 30)


def kernel(folder, body, more=""):
    return load_cpp(folder, f"{ARMS}{more}\n__global__ void k(int* out, int n) {{ {body} }}")


def added(kernel, n, blocks=1):
    kernel.run(out := np.zeros((blocks, 16), np.int32), n, blocks=blocks, engine="reference")
    return out[:, 0].tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (SWITCH, {1: 1, 2: 5, 7: 7, 9: 0}),
        ("any_of<1, 2, 3, 4, 5, 6, 7, 8>(out, n);", {1: 1, 2: 2}),
        ("from<1>(out, n);", {0: 1, 3: 3, 8: 8}),
        ("int w = 1; while (w < n) w *= 2; each_of<1, 2, 4, 8, 16>(out, w);", {3: 4, 9: 16}),
        ("if (get_block_idx() > 9) return; each_of<1, 2, 3, 4, 5>(out, n + get_block_num());", {1: 2, 3: 4}),
    ],
)
def test_a_launch_reads_only_what_it_reaches(tmp_path, body, expected):
    k = kernel(tmp_path, body)
    assert {n: added(k, n)[0] for n in expected} == expected
    assert not k._versions


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("n + get_block_idx()", [2, 3]), ("n + out[16 * get_block_idx()]", [2, 2]), ("n + 8 / (n - 2 + !out)", None)],
)
def test_a_choice_that_the_numbers_do_not_settle_takes_the_whole_kernel(tmp_path, choice, expected):
    k = kernel(tmp_path, f"each_of<1, 2, 3, 4, 5>(out, {choice});")
    if expected:
        assert added(k, 2, blocks=2) == expected
    else:
        with pytest.raises(pt.PtileError, match="divided by zero"):
            added(k, 2)


def test_a_function_that_is_left_out_may_decide_a_later_branch(tmp_path):
    more = "template <int N> void pick(int* out, int& n) { arm<N>(out); n = 7; }"
    k = kernel(tmp_path, "if (n == 1) pick<1>(out, n); each_of<1, 2, 3, 4, 5, 6, 7, 8, 9, 10>(out, n);", more)
    assert [added(k, 1), added(k, 2)] == [[8], [2]]


def test_a_fault_in_a_function_that_is_left_out(tmp_path):
    more = "template <> void arm<4>(int* out) { arm<9>(out); Tile<TileType::Vec, int, 8, 8> t; TASSIGN(t, 1 << 20); }"
    k, out = kernel(tmp_path, SWITCH, more), np.zeros(16, np.int32)
    assert added(k, 5) == [5]
    errors = []
    for action in (lambda: k.check(out, 5), lambda: k.emit("pto"), lambda: added(k, 4)):
        with pytest.raises(pt.PtileError) as caught:
            action()
        errors.append(str(caught.value))
    assert len(set(errors)) == 1 and "1048576" in errors[0]


def test_a_function_that_is_left_out_may_decide_the_cores(tmp_path):
    """A kernel that asks which vector core it is on runs on two, whichever arm a launch takes."""
    more = "template <> void arm<4>(int* out) { arm<9>(out + get_subblockid()); }"
    k = kernel(tmp_path, f"\n#ifdef __DAV_VEC__\n{SWITCH}\n#endif\n", more)
    k.check(whole := np.zeros(16, np.int32), 5)
    assert added(k, 5) == [whole[0]] == [10]


def test_each_half_of_a_mixed_kernel_has_its_parts(tmp_path):
    body = (
        "\n#ifdef __DAV_CUBE__\neach_of<1, 2, 3, 4>(out, n);\n"
        "#else\nif (get_subblockid()) each_of<5, 6, 7, 8>(out + 16, n + 4);\n#endif\n"
    )
    k = kernel(tmp_path, body)
    k.run(out := np.zeros((2, 16), np.int32), 2, engine="reference")
    assert out[:, 0].tolist() == [2, 6] and not k._versions


def test_a_pickled_kernel_needs_its_file_no_more(tmp_path):
    data = pickle.dumps(kernel(tmp_path, SWITCH))
    (tmp_path / "kernel.cpp").unlink()
    assert added(k := pickle.loads(data), 6) == [6]
    assert k.check(np.zeros(16, np.int32), 3).ok


def test_the_command_leaves_no_result_of_an_earlier_run(tmp_path):
    """With 9 the launch reaches no function that writes `out`."""
    kernel(tmp_path, SWITCH)
    for n, expected in ((5, 5), (9, 0)):
        words = ["run", tmp_path / "kernel.cpp", "zeros:i32:16", n, "--out", tmp_path, "--engine", "reference"]
        assert CliRunner().invoke(app, [*map(str, words)]).exit_code == 0
        assert np.load(tmp_path / "arg0.npy")[0] == expected


def test_a_launcher_whose_launches_lie_in_functions_that_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("ptile.api.launcher.Launcher._program", lambda *_: None)  # a host's build takes seconds
    helper = """template <int N> void go(int* out) {
        int value = N;
        for (int i = 0; i < N; ++i) value = value * (i >= 0) + (i < 0) * (i + 1) * (i + 2);
        k<<<1, nullptr, nullptr>>>(out, value);
    }
    void start(int* out, int n) { n == 1 ? go<1>(out) : n == 2 ? go<2>(out) : n == 3 ? go<3>(out) : go<4>(out); }"""
    launcher = load_cpp(tmp_path, f"__global__ void k(int* out, int n) {{ *out = n; }}\n{helper}", "start")
    assert type(launcher).__name__ == "Launcher"


def test_threads_that_read_parts_at_once_leave_the_limit_on_recursion_as_it_was(tmp_path, monkeypatch):
    """Each gives the other time to begin its reading, and one then ends well after the other."""
    k, limit, lifted = kernel(tmp_path, SWITCH), sys.getrecursionlimit(), kernel_file.KernelFile._lifted
    meeting, limits = threading.Barrier(2, timeout=0.1), []

    def slowly(*given):
        with suppress(threading.BrokenBarrierError):
            time.sleep(0.1 * meeting.wait())
        limits.append(sys.getrecursionlimit())
        return lifted(*given)

    monkeypatch.setattr(kernel_file.KernelFile, "_lifted", slowly)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(added, [k, k], [5, 6])) == [[5], [6]]
    assert min(limits) > limit == sys.getrecursionlimit()
