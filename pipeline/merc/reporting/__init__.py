"""Writes the tables, the figures and report.html."""
