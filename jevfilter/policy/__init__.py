"""Policies: their rules, their files, the built-in ones, and guarantees."""

from jevfilter.policy.tables import FilterPolicy, ModerationPolicy, Policy, PolicySources, Table

__all__ = ["FilterPolicy", "ModerationPolicy", "Policy", "PolicySources", "Table"]
