"""Compares runs: tables, figures and a page. docs/reports.md describes them."""
