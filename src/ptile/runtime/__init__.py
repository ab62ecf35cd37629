"""What the two engines share: the arguments of a launch, and the on-chip memory of a core."""
