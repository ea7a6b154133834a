"""`python -m metalearn_jax` is the `metalearn` command."""

from metalearn_jax.cli.main import main

main()
