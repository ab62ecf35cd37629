"""The one representation of a kernel: scalars, control flow, tiles, views and instruction calls."""
