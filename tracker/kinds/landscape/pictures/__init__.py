"""The pictures of landscape runs. Each module draws one comparison."""
