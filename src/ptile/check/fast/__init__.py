"""The compiled checker, which gives the observer's findings tens of times faster.

`launches` is its entry. `recording` and `records` turn a program into one that logs what it would do. The modules that
say "Compiled" make up the judge, which reads that log, and `structs` has its data. `runner` serves its requests:
`plans` for whatever depends on shapes alone, and `wording` for the first occurrence of each finding.
"""
