"""``python -m megarray`` prints the configuration."""

from megarray import show_config

show_config()
