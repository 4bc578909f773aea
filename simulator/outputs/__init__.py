"""Turns results into figures, tables and a report."""
