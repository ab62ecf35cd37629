"""The instructions of the cube unit, and of the FIX pipe that takes its results."""
