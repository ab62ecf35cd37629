"""Host programs: builds them, and is the device that they call."""
