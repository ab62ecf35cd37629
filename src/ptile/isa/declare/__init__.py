"""The means of declaring an instruction: the table, the context of a call, and the regular families."""
