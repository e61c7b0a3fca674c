"""Every registered attack, with its budget cut down. A new attack joins these tests unasked."""

import dataclasses

from epsball.registry import Registry

SMALL = {"steps": 6, "iterations": 6, "queries": 20, "restarts": 2, "targets": 2}


def _quick(claim):
    attack = claim.load()
    fields = dataclasses.fields(attack) if dataclasses.is_dataclass(attack) else ()
    options = [f"{f.name}={size}" for f in fields for word, size in SMALL.items() if word in f.name]
    return f"{claim.name}:{','.join(options)}".rstrip(":")


QUICK_ATTACKS = [_quick(claim) for claim in Registry().claims("attacks")]
