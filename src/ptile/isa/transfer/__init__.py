"""The instructions that move data between memories."""
