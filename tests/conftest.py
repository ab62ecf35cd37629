import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# Tests leave the user's own cache of compiled code alone.
os.environ.setdefault("PTILE_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"ptile-test-cache-{os.getuid()}"))
os.environ.setdefault("PTILE_VERIFY_IR", "1")  # after every pass

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
