"""Off-policy evaluation: estimating a policy's return from another policy's logs."""
