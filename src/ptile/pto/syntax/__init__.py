"""From text to a tree of operations. Nothing here depends on the target."""
