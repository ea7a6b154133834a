"""The `metalearn` command: the only place that reads flags."""
