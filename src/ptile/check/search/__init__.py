"""The search over sizes: finds the smallest launch at which the checker reports each fault of a kernel.

Following a kernel's scalars costs far less than checking it. So `scout` runs only those, and notes a launch's
*features*: how each comparison came out, each remainder, and the trips of each loop. `explore` moves through the
`space` of sizes until it meets no new feature. `campaign` checks the cheapest launch that has each, and `shrink` lowers
the sizes of those that fail. Features only choose what to check: every finding comes from the checker.
"""
