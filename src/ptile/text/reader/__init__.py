"""From a `.pto` file to a program."""

from ptile.text.reader.module import Module as Module, Reading as Reading
