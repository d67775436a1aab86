"""The comparisons of landscape runs. Each module answers one question."""
