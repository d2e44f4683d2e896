"""One script for each library in the speed comparison; each has its own process."""
