"""The public functions: each documents its call, validates it into a plan, and dispatches it."""
