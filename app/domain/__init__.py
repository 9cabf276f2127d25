"""Plain types, errors and the tables of legal state changes."""
