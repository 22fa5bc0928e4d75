"""The probability of incomplete rows: discrete gaps summed out, continuous ones integrated."""
