"""Tools for whole datasets: audits, bias measurement, profiles, transforms and generation."""
