"""`ptile exec`: building, exit codes, and how it fails."""

import os
import re
import signal
import subprocess
import sys

import pytest

from ptile.cli import main
from ptile.host.toolchain import host_tools, run_tool
from tests.support.common import ROOT

SCENES = ROOT / "tests/data/host/scenes.cpp"


@pytest.fixture
def execute(tmp_path, monkeypatch, capfd):
    """Runs the command on these files, and makes sure that it leaves no other behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def execute(*args, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        before = sorted(tmp_path.rglob("*"))
        monkeypatch.setattr(sys, "argv", ["ptile", "exec", *map(str, args)])
        with pytest.raises(SystemExit) as exit:
            main()
        assert sorted(tmp_path.rglob("*")) == before
        return exit.value.code, *capfd.readouterr()

    return execute


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_example(execute, target):
    files = [ROOT / "examples/host" / name for name in ("main.cpp", "add_kernel.cpp")]
    status, out, err = execute(*files, "--target", target)
    assert (status, out) == (0, "0 of 4096 sums are wrong\n")
    assert err.endswith("ptile: 1 launch checked: no errors, no warnings\n")


def test_example_with_a_planted_race(execute):
    arguments = [*(ROOT / "examples/host" / name for name in ("main.cpp", "add_kernel.cpp")), "-D", "PLANT_RACE"]
    status, out, err = execute(*arguments)
    assert (status, out) == (1, "0 of 4096 sums are wrong\n")
    assert err.count("error[race]: TADD may read `a` before TLOAD has written it") == 1
    assert "in `add<256>`, launched at" in err
    assert execute(*arguments, "--no-check") == (0, out, "ptile: 1 launch run, unchecked\n")


def test_an_accepted_race_is_counted_and_not_shown(execute):
    folder = ROOT / "examples/host"
    lines = (folder / "add_kernel.cpp").read_text().splitlines()
    kernel = "\n".join(line + "  // ptile: ignore[race]" * ("TADD(" in line) for line in lines)
    status, _, err = execute(folder / "main.cpp", "k.cpp", "-I", folder, "-D", "PLANT_RACE", k_cpp=kernel)
    assert (status, "error[race]" in err) == (0, False)
    assert re.search(r"1 launch checked: no errors, no warnings; [12] accepted\n$", err)


def test_only_what_changed_is_compiled(execute, tmp_path):
    first = f'const char* fresh = "{os.urandom(8).hex()}";\nint other();\nint main() {{ return other(); }}'
    second = '#include "n.h"\nint other() { return N; }'
    assert execute("a.cpp", "b.cpp", a_cpp=first, b_cpp=second, n_h="#define N 7")[0] == 7
    assert "compiling" not in execute("a.cpp", "b.cpp")[2]
    status, _, err = execute("a.cpp", "b.cpp", n_h=f"#define N 9\nint x{os.urandom(8).hex()};")
    assert (status, "compiling a.cpp" in err, "compiling b.cpp" in err) == (9, False, True)


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["failing", "0"], 1, "error[race]"),
        (["failing", "5"], 5, "error[race]"),
        (["aborts", "--help"], 134, "the host program crashed: Abort"),
    ],
)
def test_exit_code(execute, arguments, code, text):
    status, _, err = execute(SCENES, "--", *arguments)
    assert status == code
    assert text in err


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("int helper() { return 0; }", "the program has no `main`"),
        ("template <int> void go();\nint main() { go<3>(); }", "nothing defines:\n  void go<3>()"),
        ("#include <acl/acl.h>\nint main() { aclmdlUnload(1); }", "does not have `aclmdlUnload`\n  a.cpp:2:14"),
        ('extern "C" int aclrtFoo();\nint main() { aclrtFoo(); }', "does not have `aclrtFoo`"),
        ("int main() { aclInit(0); }", "include <acl/acl.h>"),
        ("int main() {\n  return x;\n}", "a.cpp:2:10"),
    ],
)
def test_failed_build(execute, source, text):
    status, _, err = execute("a.cpp", a_cpp=source)
    assert status == 2
    assert text in err


def test_ctrl_c(execute, tmp_path):
    main = 'int main() { aclInit(nullptr); write(1, "started\\n", 8); sleep(100); }'  # by then ptile is serving it
    (tmp_path / "a.cpp").write_text(f"#include <acl/acl.h>\n#include <unistd.h>\n{main}")
    command = [sys.executable, "-c", "from ptile.cli import main; main()", "exec", "a.cpp"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, env=os.environ | {"PTILE_CACHE_DIR": "cache"}, **options) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=60)  # it returns only once the program has closed its output too
        finally:
            process.terminate()
    assert (process.returncode, err.splitlines()[-1]) == (130, "ptile: interrupted")
    assert sorted(path.name for path in tmp_path.rglob("*") if path.suffix != ".ptobj") == ["a.cpp", "cache"]


def test_without_gcc_zig_compiles_with_its_own_library(tmp_path, monkeypatch):
    """Linking C++ would build libc++, which takes minutes. So only the command is checked."""
    monkeypatch.setenv("PATH", "")
    tools = host_tools(tmp_path)
    source = b"#include <cstddef>\nstatic_assert(_LIBCPP_VERSION > 0);"
    assert run_tool([*tools.compile, "-c", "-x", "c++", "-", "-o", "a.o"], tmp_path, source, str(tmp_path))[1] == ""
    assert tools.builds_library
    assert tools.link[:2] == (tools.compile[0], "c++")
    assert "-fno-sanitize=undefined" in tools.link  # zig would otherwise build its sanitizer's library too


def test_the_workspace_of_the_dma_engine(execute):
    source = """#include <pto/comm/async/sdma/sdma_workspace_manager.hpp>
    int main() {
        pto::comm::sdma::SdmaWorkspaceManager manager;
        char byte = 1;
        if (!manager.Init() || aclrtCmoAsync(manager.GetWorkspaceAddr(), 1, ACL_RT_CMO_TYPE_INVALID, nullptr)) return 3;
        return aclrtMemcpy(&byte, 1, manager.GetWorkspaceAddr(), 1, ACL_MEMCPY_DEVICE_TO_HOST) + byte;
    }"""
    assert execute("a.cpp", a_cpp=source)[0] == 0


def test_googletest(execute):
    """A kernel and its tests in one file, so that the device's compilation reads googletest's headers too."""
    if not os.path.isdir(folder := "/usr/src/googletest/googletest"):
        pytest.skip("needs Debian's googletest package")
    source = """
    #include <acl/acl.h>
    #include <gtest/gtest.h>
    __global__ AICORE void answer(__gm__ int* out) { *out = 42; }
    TEST(Answer, Arrives) {
        int *memory, result;
        ASSERT_EQ(aclrtMalloc((void**)&memory, 4, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
        answer<<<1, nullptr, nullptr>>>(memory);
        aclrtSynchronizeStream(nullptr);
        aclrtMemcpy(&result, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_HOST);
        EXPECT_EQ(result, 42);
    }
    TEST(Answer, Fails) { FAIL(); }"""
    framework = f"{folder}/src/gtest-all.cc", f"{folder}/src/gtest_main.cc", "-I", folder, "-I", f"{folder}/include"
    status, out, err = execute("a.cpp", *framework, "--", "--gtest_filter=*Arrives", a_cpp=source)
    assert (status, "[  PASSED  ] 1 test." in out) == (0, True), err


def test_the_last_line_counts_a_race_for_each_instantiation(execute):
    folder = ROOT / "examples/host"
    launch = "    add<256><<<blocks, nullptr, stream>>>(sum, x, y, count / 256);\n"
    kernel = (folder / "add_kernel.cpp").read_text().replace(launch, launch.replace("256", "128") + launch)
    kernel = kernel.replace("#ifndef PLANT_RACE", "#if 1").replace("PIPE_MTE2, PIPE_V", "PIPE_MTE2, PIPE_MTE3")
    status, _, err = execute(folder / "main.cpp", "k.cpp", "-I", folder, k_cpp=kernel)
    assert (status, err.count("error[race]")) == (1, 2)
    assert "2 launches checked: 2 errors" in err
