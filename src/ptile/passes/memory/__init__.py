"""The memory planner, which gives each tile an address in its buffer."""
