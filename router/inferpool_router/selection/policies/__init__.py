"""Ways to choose among equal workers. A new one is a file here and a line below."""

from collections.abc import Callable

from inferpool_router.fleet.worker import Group, Policy
from inferpool_router.selection.policies.least_request import LeastRequest
from inferpool_router.selection.policies.prefix import Prefix
from inferpool_router.selection.policies.random_choice import RandomChoice
from inferpool_router.selection.policies.round_robin import RoundRobin

POLICIES: dict[str, Callable[[Group], Policy]] = {
    "prefix": Prefix,
    "least_request": LeastRequest,
    "round_robin": RoundRobin,
    "random": RandomChoice,
}
