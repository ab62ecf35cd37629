"""Facts about a program that several layers need. Nothing here changes a program."""
