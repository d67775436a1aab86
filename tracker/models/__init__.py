"""Language models, on this machine or behind a server: finding, loading and reading them."""
