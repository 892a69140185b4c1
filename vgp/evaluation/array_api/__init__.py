"""The reference evaluator, which runs on any array API library."""
