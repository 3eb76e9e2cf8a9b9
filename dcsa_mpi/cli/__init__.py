"""The `dcsa` command."""
