"""What a host program's calls do, and the faults that it can make with them. `scenes.cpp` holds the programs."""

import signal

import numpy as np
import pytest
from hypothesis import given, strategies as st

from ptile.api.host_program import HostProgram, check_launch, run_launch
from ptile.cpp.reader.clang import Compilation, SourceFile
from ptile.host.build import HostBuild, scratch_folder
from ptile.host.streams import MemoryUse, Stream
from ptile.machine.targets import A2A3
from tests.support.common import ROOT

SCENES = ROOT / "tests/data/host/scenes.cpp"


@pytest.fixture(scope="module")
def play():
    program = HostProgram([SourceFile.read(str(SCENES), (), ())], A2A3, "manual", None)

    def play(scene, checks=True):
        session = program.session(check_launch if checks else run_launch, checks)
        return session, session.run(path, [scene])

    with scratch_folder() as scratch, pytest.MonkeyPatch.context() as patch:
        path = program.build(HostBuild(A2A3, scratch))
        patch.delattr(Compilation, "_run")  # that one compilation serves every kernel
        yield play


@pytest.mark.parametrize(
    ("scene", "output"),
    [
        ("chain", "4 252 0"),
        ("default_stream", "2 126 0"),
        ("arguments", "1.5 190.5 0"),
        ("halves", "2 254 0"),
        ("refill_other_half", "2 126 0"),
        ("event", "4 252 0"),
        ("host_event", "2 126 0"),
        ("queued_copies", "3 126 0"),
        ("filled", "0 0 0"),
        ("queries", "48 1.5 100000 aclrtMalloc cannot allocate 0 bytes"),
    ],
)
@pytest.mark.parametrize("checks", [True, False])
def test_sound_program(play, capfd, scene, output, checks):
    session, status = play(scene, checks)
    assert (status, session.report.findings, capfd.readouterr().out) == (0, [], f"{output}\n")


@pytest.mark.parametrize(
    ("scene", "kind", "text"),
    [
        ("early_read", "race", "aclrtMemcpy reads memory that `twice<float, 64>` may still be writing"),
        ("early_write", "race", "aclrtMemset writes memory that `twice<float, 64>` may still be reading"),
        ("early_free", "race", "aclrtFree frees memory"),
        ("wrong_stream", "race", "call aclrtSynchronizeStream"),
        ("two_streams", "race", "on another stream"),
        ("early_event", "race", "may still be writing"),
        ("early_use", "race", "the program uses memory that aclrtMemcpyAsync may still be writing"),
        ("early_reuse", "race", "both touch byte 20 of"),
        ("past_the_end", "out-of-bounds", "`dst` points 288 bytes into an allocation of 512 bytes"),
        ("host_pointer", "out-of-bounds", "`src` points at the host's memory"),
        ("freed", "out-of-bounds", "which has been freed"),
        ("freed_twice", "operand", "which has been freed"),
        ("long_copy", "out-of-bounds", "bytes [4:516] of an allocation of 512 bytes"),
        ("little_room", "out-of-bounds", "there is room for 4"),
        ("wrong_kind", "operand", "pass ACL_MEMCPY_DEVICE_TO_HOST"),
        ("dead_stream", "operand", "is not a stream"),
        ("no_blocks", "operand", "blocks=0"),
        ("never_written", "uninitialized", "64 of 64 elements are undefined"),
        ("half_written", "uninitialized", "8 of 64 elements are undefined"),
        ("copied_undefined", "uninitialized", "1 of 64 elements are undefined"),
    ],
)
def test_faulty_program(play, scene, kind, text):
    session, status = play(scene)
    [finding] = session.report.findings
    assert (status, finding.severity, finding.kind) == (0, "error", kind)
    assert text in str(finding)
    assert finding.locations[0].file == str(SCENES)


@pytest.mark.parametrize("checks", [True, False])
def test_a_kernel_that_faults_fails_its_stream(play, capfd, checks):
    assert not play("past_the_end", checks)[0].report.ok
    assert capfd.readouterr().out == "1 63 507015\n"


@pytest.mark.parametrize(
    ("scene", "kinds"), [("skewed", ["operand"]), ("cramped", ["operand"]), ("overrun", ["operand", "uninitialized"])]
)
def test_a_kernel_that_breaks_a_rule_runs_as_on_a_device(play, capfd, scene, kinds):
    assert [finding.kind for finding in play(scene)[0].report.errors] == kinds
    assert capfd.readouterr().out == "1 63 0\n"


def test_copying_padding_back_is_a_warning(play):
    [finding] = play("padding")[0].report.findings
    assert finding.severity == "warning"
    assert "256 of 512 bytes are undefined; the first lies 256 bytes into" in str(finding)


def test_a_fault_is_reported_once_for_each_instantiation(play):
    session, _ = play("repeated")
    assert session.launches.count == 6
    assert [finding.notes[-1].split("`")[1] for finding in session.report.findings] == ["racy<64>", "racy<32>"]


def test_the_host_cannot_follow_a_device_pointer(play):
    session, status = play("follows_device_pointer")
    assert status == -signal.SIGSEGV
    assert "8 bytes into an allocation of 512 bytes" in session.crash(-status)


@given(st.lists(st.booleans(), min_size=24, max_size=24), st.lists(st.booleans(), min_size=24, max_size=24))
def test_runs_conflict_at_their_first_common_byte(a, b):
    def use(mask):
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return MemoryUse(Stream().issue("", None), True, edges[::2], edges[1::2])

    assert use(a).first_conflict(use(b)) == next((k for k in range(24) if a[k] and b[k]), None)
