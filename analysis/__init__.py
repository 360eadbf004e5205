"""What is done with a run once it has trained."""
