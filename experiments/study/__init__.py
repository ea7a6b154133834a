"""What the binaries share: runs, their stored results, tables, verdicts and pictures."""
