"""From a program to `.pto` text."""

from ptile.pto.writer.module import write as write
