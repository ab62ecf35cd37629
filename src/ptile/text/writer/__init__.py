"""From a program to `.pto` text."""

from ptile.text.writer.module import write as write
