"""What runs in a job's own process, and what starts that process."""
