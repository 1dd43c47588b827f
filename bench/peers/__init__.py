"""What fastopt is timed against, each as an expert would use it."""
