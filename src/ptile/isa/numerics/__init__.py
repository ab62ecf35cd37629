"""Number formats and formulas that several instructions share."""
