"""What a run reports: logs, progress and plots."""
