"""The compiled checker. It tells only that a launch is clean, or that it is in doubt and the observer must look.

`recording` turns a program into one that logs what it would do, and `runner` runs that on the native engine. `judge`,
`clocks` and `shadow` read the log. They are compiled by `native.subset`, and `structs` has their data. Whatever depends
on shapes alone is worked out in `plans`, once for each shape, by the observer's own code.
"""
