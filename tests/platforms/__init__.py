"""Running the tests on other systems and Pythons, from a Linux machine. See docs/platforms.md."""
