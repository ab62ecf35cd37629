"""The profiler: an event simulation of a device's pipes, fed by a run of the reference interpreter."""
