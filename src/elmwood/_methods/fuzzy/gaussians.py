"""Former names, until the exports and plots have moved."""

from typing import Any

from elmwood._methods.fuzzy.rule_base import RuleBase

Gaussians = RuleBase
type Matrices = Any
