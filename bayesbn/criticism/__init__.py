"""Checks of a fit's assumptions and priors."""
