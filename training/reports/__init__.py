"""What a run tells: logs, progress, scores and pictures."""
