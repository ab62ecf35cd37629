"""The objects that users hold: kernels of each language, and a core to call instructions on directly."""
