"""The rewards with which groups score texts, and how they are called and checked."""
