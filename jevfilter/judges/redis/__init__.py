"""The judge that asks shared workers over Redis."""
