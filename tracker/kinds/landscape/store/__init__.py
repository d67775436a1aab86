"""The tables of landscape runs, and the inputs that they are computed from."""
