"""From a `.pto` file to a program."""

from ptile.pto.reader.module import ModuleReader as ModuleReader, Reading as Reading
