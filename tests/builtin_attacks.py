"""Every registered attack, with its budget cut down. A new attack joins these tests unasked."""

import dataclasses

from epsball import options
from epsball.registry import Registry

SMALL = {"steps": 6, "queries": 20, "restarts": 2, "targets": 2, "rounds": 2, "coordinates": 8}
SMALL |= {"epochs": 1, "seeds": 4, "batch": 2, "attack": "fgsm"}
OTHER = {"hopskipjump": {"queries": 70, "probes": 8}, "boundary-walk": {"queries": 130}}
APART = {"transfer", "substitute", "bpda"}
"""These need a surrogate or data, or skip the backward pass that the harness's tests count in."""


def _quick(claim):
    attack = claim.load()
    fields = dataclasses.fields(attack) if dataclasses.is_dataclass(attack) else ()
    small = {field.name: SMALL[field.name] for field in fields if field.name in SMALL}
    return options.written(claim.name, small | OTHER.get(claim.name, {}))


_NORMS = {
    _quick(claim): set(claim.load()().norms)
    for claim in Registry().claims("attacks")
    if claim.distribution == "epsball"
}
EVERY_QUICK_ATTACK = list(_NORMS)
QUICK_ATTACKS = [
    spec
    for spec, norms in _NORMS.items()
    if {"Linf", "L2"} <= norms and options.split(spec)[0] not in APART
]
"""Those that run unaided in both Linf and L2."""
