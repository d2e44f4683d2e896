"""Reading a table into logged data. These modules need the `tables` extra."""
