"""Model comparison on shared rows: scores, significance tests, breakdowns and reports."""
