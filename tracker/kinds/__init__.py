"""The kinds of run, each in a package of its own. Other code reaches them through the registry."""
