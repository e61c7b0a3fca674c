"""Takes one model through a shard at every budget of a curve."""

import torch
from torch import Tensor

from epsball.evaluation.checks import Convergence
from epsball.evaluation.ladder import Ladder
from epsball.evaluation.proving import Provers
from epsball.evaluation.referee import RandomReferee
from epsball.evaluation.run import Decision, Run
from epsball.goals import Goal
from epsball.threat.ball import Threat


class Sweep(Run):
    """Its verdicts and evidence are those of the largest budget."""

    def prepare(self, x: Tensor, y: Tensor) -> None:
        super().prepare(x, y)
        self._threats = [Threat(self.threat.norm, eps) for eps in self.plan.budgets]
        self._rungs = [
            Provers(self.plan.certifiers, self.subject, threat, fixed=True)
            for threat in self._threats[:-1]
        ]
        for provers in self._rungs:
            provers.prepare(x.to(self.subject.device), self.seed)
        self._rungs.append(self._provers)

    def _decide(self, number: int, threat: Threat, x: Tensor, goal: Goal) -> Decision:
        referee, searched = self._begin(number, threat, x, goal), False
        # A random model's breaks are not certain, so each budget needs a referee of its own.
        certain = not isinstance(referee, RandomReferee)
        if certain:
            shard = self._shard(number, referee, self._model, scoring=False)
            with shard.driven_by(self.plan.name):
                searched = self._suite.sweep(Ladder(shard, self.plan.budgets))
        curve, certified, late = [], referee.correct, 0
        for rung, provers in zip(self._threats, self._rungs, strict=True):
            if certain:
                referee.aim(rung)
            else:
                known, referee = referee.adversarial, self._referee(rung, x, goal)
                referee.submit(torch.arange(len(x), device=x.device), known)
            shard = self._shard(number, referee, self._model, scoring=False)
            if not searched:
                self._attack(shard)
                late = max(late, min(self._convergence.late, shard.open))
            decision = self._finish(shard, provers.prove(shard, referee, among=certified))
            certified = decision.proofs.certified
            curve.append((float(decision.robust.sum()), float(certified.sum())))
        self._convergence = Convergence(late=late)
        return decision._replace(curve=tuple(curve))
