"""Running functions eagerly, as graphs, or compiled with XLA."""
