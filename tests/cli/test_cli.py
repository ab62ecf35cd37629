"""`ptile run`, `check` and `emit`."""

import json
import shutil
import sys

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from ptile.cli import arrays, main
from tests.support.common import assert_same, python, random
from tests.support.pto import ADD_ROWS, SAMPLES

KERNELS = """
import ptile as pt
print("imported")

@pt.kernel
def scale(out, rows: pt.Const, x, factor):
    tile = pt.Tile(x.dtype, (rows, 16))
    pt.tload(tile, x)
    pt.tmuls(tile, tile, factor)
    pt.tstore(out, tile)

@pt.kernel
def too_large():
    pt.Tile(pt.f32, (1024, 1024))

if __name__ == "__main__":
    raise SystemExit("not as a script")
"""
STEERED = """
func.func @steered(%count: !pto.ptr<i32>, %x: memref<8x64xf32, #pto.address_space<gm>>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %loaded = pto.load_scalar %count[%c0] : !pto.ptr<i32> -> i32
  %n = arith.index_cast %loaded : i32 to index
  %t = pto.alloc_tile : !pto.tile_buf<vec, 8x64xf32>
  scf.for %i = %c0 to %n step %c1 {
    pto.tload ins(%x : memref<8x64xf32, #pto.address_space<gm>>) outs(%t : !pto.tile_buf<vec, 8x64xf32>)
    pto.tstore ins(%t : !pto.tile_buf<vec, 8x64xf32>) outs(%x : memref<8x64xf32, #pto.address_space<gm>>)
  }
  return
}
"""
SCALE = "kernels.py:scale zeros:f32:4x16 4 arange:f32:4x16 -2.5"


@pytest.fixture
def ptile(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with some kernels. Returns its exit code, output and error output."""
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "kernels.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(line):
        monkeypatch.setattr(sys, "argv", ["ptile", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command


def test_run_on_files(ptile, tmp_path):
    x, y = random((20, 64)), random((20, 64), seed=1)
    np.save("x.npy", np.asfortranarray(x).astype(">f4"))
    y.tofile("y.bin")
    np.save("z.npy", np.zeros_like(x))
    code, out, _ = ptile("run add_rows.pto:add_rows x.npy y.bin z.npy 20 --out a/b")
    assert code == 0 and f"max {(x + y).max():.6g}" in out
    assert [path.name for path in (tmp_path / "a/b").iterdir()] == ["arg2.npy"]
    assert_same(np.load("a/b/arg2.npy"), x + y)
    assert not np.load("z.npy").any()

    before = (tmp_path / "a/b/arg2.npy").read_bytes()
    code, _, error = ptile("run add_rows.pto a/b/arg2.npy y.bin z.npy 20 --out a/b")
    assert code == 2 and "is an input" in error and (tmp_path / "a/b/arg2.npy").read_bytes() == before


def test_extensions_in_capitals(ptile, tmp_path):
    (tmp_path / "OTHER.PY").write_text(KERNELS)
    np.ones((4, 16), np.float32).tofile("X.BIN")
    assert "max 2" in ptile("run OTHER.PY:scale zeros:f32:4x16 4 X.BIN:f32:4x16 2")[1]


def test_run_a_python_kernel(ptile):
    assert ptile(f"run {SCALE} --out .")[0] == 0
    assert_same(np.load("arg0.npy"), np.arange(64, dtype=np.float32).reshape(4, 16) * np.float32(-2.5))


def test_bf16_goes_out_and_in_again(ptile, tmp_path):
    (tmp_path / "add.pto").write_text(ADD_ROWS.replace("f32", "bf16"))
    assert ptile("run add.pto arange:bf16:16x64 ones:bf16:1024 zeros:bf16:1024 16 --target a5 --out one")[0] == 0
    assert ptile("run add.pto one/arg2.npy one/arg2.npy zeros:bf16:1024 16 --target a5 --out two")[0] == 0
    wanted = np.arange(1024).astype(ml_dtypes.bfloat16) + ml_dtypes.bfloat16(1)
    assert_same(np.load("two/arg2.npy").view(wanted.dtype), wanted + wanted)


def test_sizes_are_inferred(ptile):
    code, _, note = ptile("run matmul_relu.pto --out first --engine reference")
    words = note.split("arguments ")[1]
    assert code == 0 and words.split()[:3] == ["zeros:f32:32x32", "randn:f16:32x32", "randn:f16:32x32"]
    assert ptile(f"run matmul_relu.pto {words} --out second --engine reference")[0] == 0
    assert_same(first := np.load("first/arg0.npy"), np.load("second/arg0.npy"))
    assert first.min() == 0 < first.max()
    assert "randn:f32:20x64 randn:f32:20x64 zeros:f32:20x64 20" in ptile("check add_rows.pto 20")[2]


def test_check(ptile):
    unjudged = "no errors, no warnings; ordering was not judged, as ptile inserted the flags\n"
    assert ptile("check add_rows.pto 40")[:2] == (0, unjudged)
    code, out, _ = ptile("check add_rows.pto 40 --sync manual")
    assert code == 1 and "error[race]" in out and "add_rows.pto:23" in out
    code, out, _ = ptile(f"check {SCALE} --json")
    report = json.loads(out)
    assert (code, report["ok"], report["findings"][0]["kind"]) == (1, False, "race")
    assert [place["line"] for place in report["findings"][0]["locations"]] == [8, 9]
    assert ptile(f"check {SCALE} --sync auto")[0] == 0
    assert ptile(f"check {SCALE} --sync auto --blocks 2")[0] == 1
    code, out, _ = ptile("check kernels.py:too_large")
    assert code == 1 and "error[capacity]" in out and "kernels.py:14" in out
    assert ptile("check kernels.py:too_large --target generic")[0] == 0
    code, out, _ = ptile("check absent.pto --json")
    assert code == 2 and json.loads(out)["findings"][0]["kind"] == "syntax"


BAD = {
    "absent.pto": "absent.pto",
    "absent.py:f": "absent.py",
    "broken.pto": "broken.pto:1:",
    "broken.py": "broken.py:2",
    "kernels.py": "scale, too_large",
    "kernels.py:other": "`other`",
    "add_rows.pto:other": "`other`",
    "add_rows.pto zeros:f32:64": "takes 4 arguments",
    "add_rows.pto zeros:f16:64 zeros:f32:64 zeros:f32:64 1": "`x`",
    "add_rows.pto noise:f32:64": "generator",
    "add_rows.pto zeros:f33:64": "f33",
    "add_rows.pto zeros:f32:8by8": "8by8",
    "add_rows.pto zeros:f32:99999999x99999999": "GiB",
    "add_rows.pto absent.npy": "absent.npy",
    "add_rows.pto text.npy": "text.npy",
    "add_rows.pto odd.bin": "3 bytes",
    "kernels.py:scale odd.bin": "dtype",
    "add_rows.pto 1 --target a9": "a9",
    "add_rows.pto 1 --sync some": "some",
    "add_rows.pto 1 --frobnicate": "--frobnicate",
}


@pytest.mark.parametrize("command", ["run", "check", "emit"])
@pytest.mark.parametrize("line", BAD)
def test_bad_input(command, line, ptile, tmp_path):
    for name, text in {"broken.pto": "module {{", "broken.py": "\n1 / 0", "text.npy": "1, 2", "odd.bin": "abc"}.items():
        (tmp_path / name).write_text(text)
    code, out, error = ptile(f"{command} {line}")
    assert code == 2 and out in ("", "imported\n")
    assert BAD[line] in error and "help: " in error and "site-packages" not in error


@pytest.mark.parametrize("command", ["run", "check", "profile"])
@pytest.mark.parametrize("given", ["", "ones:f32:64x64 ones:f32:64x64 zeros:f32:64x64"])
def test_a_number_is_never_invented(command, given, ptile):
    code, out, error = ptile(f"{command} add_rows.pto {given}")
    assert (code, out) == (2, "") and "`rows`" in error
    assert ptile(error.split("as in: ptile ")[1])[0] == 0


def test_a_python_kernel_names_what_is_missing(ptile):
    code, _, error = ptile("check kernels.py:scale zeros:f32:4x16 4 ones:f32:4x16")
    assert (
        code == 2
        and "`factor`" in error
        and "ptile check kernels.py:scale zeros:f32:4x16 4 ones:f32:4x16 FACTOR" in error
    )


def test_an_array_that_steers_is_never_invented(ptile, tmp_path):
    (tmp_path / "steered.pto").write_text(STEERED)
    code, _, error = ptile("check steered.pto")
    assert code == 2 and "`count`" in error and "`x`" not in error
    code, out, _ = ptile("check steered.pto zeros:i32:1 ones:f32:8x64 --json")
    report = json.loads(out)
    assert (code, report["ordering_judged"], [place["line"] for place in report["unreached"]]) == (0, False, [9, 10])
    assert "2 instructions never ran" in ptile("check steered.pto zeros:i32:1 ones:f32:8x64")[1].splitlines()[-1]
    assert "never ran" not in ptile("check steered.pto ones:i32:1 ones:f32:8x64")[1]


def test_a_constant_condition_leaves_instructions_unreached(load):
    text = STEERED.replace("scf.for %i = %c0 to %n step %c1", "%no = arith.constant false scf.if %no")
    report = load(text).check(np.ones(1, np.int32), np.ones((8, 64), np.float32))
    assert [place.line for place in report.unreached] == [9, 10]


def test_outputs_start_undefined(ptile):
    line = "add_rows.pto ones:f32:20x64 ones:f32:20x64 output:f32:20x64"
    assert ptile(f"check {line} 20")[0] == 0
    code, out, _ = ptile(f"check {line} 16")
    assert code == 1 and "error[uninitialized]: 256 of the 1280 elements" in out
    assert "max 2" in ptile(f"run {line} 16")[1]


@pytest.mark.parametrize(
    ("saved", "suffix", "kernel", "is_read"),
    [
        (np.int32, ":f32", "f32", False),
        (np.float16, ":bf16", "bf16", False),
        (np.uint16, "", "bf16", False),
        (ml_dtypes.bfloat16, "", "f16", False),
        (np.uint16, ":bf16", "bf16", True),
        (np.uint32, "", "i32", True),
    ],
)
def test_bits_are_read_only_when_asked_for(saved, suffix, kernel, is_read, ptile, tmp_path):
    (tmp_path / "add.pto").write_text(ADD_ROWS.replace("f32", kernel))
    np.save("x.npy", np.ones((16, 64), saved))
    code, _, error = ptile(f"run add.pto x.npy{suffix} zeros:{kernel}:1024 zeros:{kernel}:1024 16 --target a5")
    assert code == (0 if is_read else 2), error


def test_e5m2_is_read(tmp_path):
    np.save(tmp_path / "x.npy", values := np.arange(8).astype(ml_dtypes.float8_e5m2))
    host = arrays.from_file(tmp_path / "x.npy", None, None, None)
    assert_same(host.array.view(host.dtype.array), values)


@pytest.mark.parametrize(
    "command", ["run --out \x1b[1m", "profile", "check --sync manual", "emit", "emit --format pto"]
)
def test_names_reach_the_terminal_as_text(command, ptile, tmp_path):
    text = ADD_ROWS.replace("@add_rows", r'@"\1B[2J\0Aforged\C2\9B"').replace(">)\n", ">) // \x1b[2J\n")
    (tmp_path / "\x1b[2J.pto").write_text(text)
    _, out, error = ptile(f"{command} \x1b[2J.pto 40")
    assert out and not {"\x1b", "\x9b"} & set(out + error) and "\nforged" not in out


def test_a_parameter_may_be_named_like_an_option(ptile, tmp_path):
    (tmp_path / "k.py").write_text("import ptile as pt\n@pt.kernel\ndef k(out, threads=3):\n    out[0] = threads\n")
    assert "max 3" in ptile("run k.py zeros:i32:1 --threads 2")[1]


def test_emit(ptile, tmp_path):
    assert ptile("emit add_rows.pto --format cpp")[:2] == (0, pt.load("add_rows.pto").emit("cpp"))
    assert ptile(f"emit {SCALE} -o scale.pto --pto-arch=a5 --pto-level=level2 --enable-insert-sync")[:2] == (0, "")
    assert 'target_arch = "a5"' in (text := (tmp_path / "scale.pto").read_text()) and "pto.set_flag" in text
    assert ptile("emit scale.pto --format pto --pto-level level3")[1] == text
    assert ptile("check scale.pto zeros:f32:4x16 ones:f32:4x16 2")[0] == 0
    for line in (
        "-o add_rows.pto",
        "--pto-level=level3",
        "--pto-arch a5 --target a2a3",
        "--format c",
        "-o no/such.cpp",
    ):
        assert ptile(f"emit add_rows.pto {line}")[0] == 2
    assert (tmp_path / "add_rows.pto").read_text() == ADD_ROWS


def test_help_has_examples(ptile):
    for command in ("run", "check", "emit"):
        assert f"ptile {command} add.pto" in ptile(f"{command} --help")[1]


def test_a_long_run_shows_progress(monkeypatch, capsys):
    import time

    from ptile import progress

    monkeypatch.setattr(progress, "_LOG_PERIOD", 0.01)
    with progress.progress("running"):
        while "running: " not in capsys.readouterr().err:
            time.sleep(0.01)


def test_bf16_does_without_the_slow_import(tmp_path):
    (tmp_path / "add.pto").write_text(ADD_ROWS.replace("f32", "bf16").replace("a2a3", "a5"))
    script = "import sys; sys.modules['ml_dtypes'] = None; from ptile.cli import main; main()"
    done = python("-c", script, "run", "add.pto", "16", cwd=tmp_path)
    assert done.returncode == 0 and "bf16 16x64" in done.stdout, done.stderr
