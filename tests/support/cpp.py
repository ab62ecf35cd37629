"""Small C++ kernels for tests."""

import ptile as pt

HEAD = "#include <pto/pto-inst.hpp>\nusing namespace pto;\n"


def load_cpp(folder, text, *entry, head=HEAD, **options):
    """`pt.load`, from the text of a file. The text starts on line 3."""
    (path := folder / "kernel.cpp").write_text(head + text, encoding="utf-8")
    return pt.load(path, *entry, **options)
