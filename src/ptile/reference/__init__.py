"""The NumPy interpreter, which defines what a program means."""
