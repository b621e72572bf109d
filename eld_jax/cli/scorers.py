"""`eld scorers`."""


def scorers() -> None:
    """List the named scorers, with their input, cost and reference."""
    from eld_jax.measures.scorers.listing import list_scorers
    from eld_jax.report import tables, terminal

    terminal.print_table(tables.scorers(list_scorers()))
