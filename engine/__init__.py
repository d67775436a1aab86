"""Pure computation: arrays and dataclasses in, arrays and dataclasses out."""
