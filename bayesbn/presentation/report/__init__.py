"""A fit or a comparison as one HTML file that needs nothing else."""

from bayesbn.presentation.report.page import write_fit_report, write_report

__all__ = ["write_fit_report", "write_report"]
