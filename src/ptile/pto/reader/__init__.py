"""From a `.pto` file to a program."""

from ptile.pto.reader.module import Module as Module, Reading as Reading
