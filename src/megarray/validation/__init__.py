"""The checks and type rules that several operators share."""
