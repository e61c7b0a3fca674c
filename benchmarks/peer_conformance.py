"""Runs the conformance kit on the main attacks of four libraries, and prints what it finds."""

import warnings
from importlib.metadata import version

from epsball.loading.methods import resolve_attack
from epsball.registry import Registry
from epsball.testing import Case, RuleBroken, build_threat, check_attack
from epsball.testing.running import with_run
from epsball_plugins.adapters.attacks.peer import Peer

ATTACKS = {
    "torchattacks": "FGSM PGD,steps=3 PGDL2,steps=3 APGD,steps=3 APGDT,steps=3 FAB,steps=3 "
    "Square,n_queries=8 CW,steps=10",
    "foolbox": "FGSM LinfPGD,steps=3 L2PGD,steps=3 L2DeepFoolAttack,steps=3 DDNAttack,steps=3 "
    "L2FMNAttack,steps=3",
    "adv-lib": "pgd_linf,steps=3 apgd,n_iter=3 apgd_targeted,n_iter=3 fab,n_iter=3 ddn,steps=3 "
    "fmn,steps=3",
    "art": "FastGradientMethod ProjectedGradientDescent,max_iter=3 "
    "AutoProjectedGradientDescent,max_iter=3,nb_random_init=1 SquareAttack,max_iter=8",
}
DISTRIBUTIONS = {"art": "adversarial-robustness-toolbox"}


def finding(attack: Peer, norm: str, shape: tuple[int, int, int, int] | None = None) -> str:
    """The whole kit; or with a shape, one ordinary case of ten classes in float32."""
    case = shape and Case(build_threat(norm, 8 / 255), "8-bit", shape, "conv", classes=10)
    try:
        # The adapter's own `run` would spare the library the cases at eps 0.
        check_attack(with_run(attack, attack.craft_batch), norms=[norm], examples=15, case=case)
    except RuleBroken as failure:
        return f"{failure.rule} {failure.case}"
    return "passes"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for library, attacks in ATTACKS.items():
        print(library, version(DISTRIBUTIONS.get(library, library)))
        for attack in attacks.split():
            peer = resolve_attack(f"{library}:{attack}", Registry())[1]
            for norm in (norm for norm in ("Linf", "L2") if norm in peer.norms):
                print(f"  {attack} in {norm}: {finding(peer, norm)}")
                for shape in ((4, 3, 32, 32), (4, 3, 8, 40)):
                    if (found := finding(peer, norm, shape)) != "passes":
                        print(f"    and on an ordinary case: {found}")
