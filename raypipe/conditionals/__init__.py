"""`if` on per-sample nodes. `rewrite` changes a function's syntax tree to call `branching`."""
