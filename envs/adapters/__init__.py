"""The environments of other libraries, with a file for each library."""
