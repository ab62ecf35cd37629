"""Facts about the hardware, as data: dtypes, layouts, buffers, pipes and targets."""
