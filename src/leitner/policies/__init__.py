"""A ledger becomes a plan. To add a policy, write its file and name it in POLICIES."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from leitner.options import check
from leitner.policies.afss import Afss
from leitner.policies.auto import Auto
from leitner.policies.base import Policy
from leitner.policies.rde import Rde
from leitner.policies.rivals import Curriculum, Pruning, SelfPaced
from leitner.policies.uniform import Random, Uniform
from leitner.utils.errors import LeitnerError, unknown

POLICIES: dict[str, type[Policy]] = {
    policy.name: policy for policy in (Auto, Afss, Rde, Uniform, Random, Curriculum, SelfPaced, Pruning)
}
DEFAULT_POLICY = "auto"


def option_names(policy: str) -> list[str]:
    return [f"{policy}.{option.name}" for option in fields(POLICIES[policy])]


def make_policy(name: str, options: Mapping[str, Any]) -> Policy:
    """Options may be written `easy=0.9`, `"afss.easy": 0.9` or `afss={"easy": 0.9}`."""
    if not isinstance(name, str) or name not in POLICIES:
        raise unknown("policy", name, POLICIES)
    kind = POLICIES[name]
    declared = {option.name: option for option in fields(kind)}
    flat = {key: value for key, value in options.items() if key not in POLICIES or not isinstance(value, Mapping)}
    flat |= {f"{key}.{inner}": value for key in options.keys() - flat.keys() for inner, value in options[key].items()}
    chosen = {}
    if (budget := flat.pop("budget", None)) is not None:
        if kind.budget_option is None:
            takers = ", ".join(other for other, policy in POLICIES.items() if policy.budget_option)
            raise LeitnerError(f"policy={name} sets its own amount of work. budget= applies to: {takers}.")
        check("budget", declared[kind.budget_option], budget)
        chosen[kind.budget_option] = budget
    for key, value in flat.items():
        owner, _, option = key.rpartition(".")
        if owner in POLICIES and owner != name:
            raise LeitnerError(f"{key} is an option of policy={owner}, but the policy is {name}. Add policy={owner}.")
        if owner not in {"", name} or option not in declared:
            raise unknown("option", key if owner else f"{name}.{key}", option_names(name))
        chosen[option] = value
    return kind(**chosen)
