"""The profiler: a discrete-event simulation of a device's pipes, fed by a log of the steps that a launch makes."""
