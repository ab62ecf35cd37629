import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# Tests leave the user's own cache of compiled code alone.
os.environ.setdefault("PTILE_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"ptile-test-cache-{os.getuid()}"))
os.environ.setdefault("PTILE_VERIFY_IR", "1")  # after every pass
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores already
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Python's collector would otherwise spend a tenth of the run searching the tests and their imports."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def refusals_are_foreseen():
    """`check` skips the C++ writer for a program that is surely writable. So no test may see the writer refuse one."""
    from ptile import PtileError
    from ptile.cpp import spelling
    from ptile.cpp.writer import file as writer

    def write(export, write=writer.write):
        try:
            return write(export)
        except PtileError:
            assert not spelling.is_surely_writable(export.program)
            raise

    writer.write = write


@pytest.fixture(params=["reference", "native"])
def engine(request):
    return request.param


@pytest.fixture
def load(tmp_path):
    """`pt.load`, from the text of a file."""
    import ptile as pt

    def load(text, *entry, **options):
        (path := tmp_path / "kernel.pto").write_bytes(text if isinstance(text, bytes) else text.encode())
        return pt.load(path, *entry, **options)

    return load
