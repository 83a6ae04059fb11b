"""Workspace maintenance: diagnostics, disk usage, backups and sharing."""
