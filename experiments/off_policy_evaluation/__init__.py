"""What a policy would earn, as judged from the logs of another."""
