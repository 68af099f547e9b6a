"""What is kept on disk: the journal, the run's folder, baselines and known differences."""
