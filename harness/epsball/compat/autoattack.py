"""The interface of AutoAttack (Croce and Hein 2020), over `evaluate`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from epsball.errors import EpsballError, unknown
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.result import Result
from epsball.loading.methods import resolve_attack
from epsball.loading.public import load_model
from epsball.options import written
from epsball.registry import Registry
from epsball.target.borrow import borrowed, choose_device, exact_arithmetic
from epsball.target.probe import examine

VERSIONS = {
    "standard": ["apgd-ce", "apgd-t", "fab-t", "square"],
    "plus": ["apgd-ce", "apgd-dlr", "fab", "square", "apgd-t", "fab-t"],
    "rand": ["apgd-ce", "apgd-dlr"],
    "custom": [],
}
OPTIONS = {
    "n_iter": "steps",
    "n_restarts": "restarts",
    "eot_iter": "draws",
    "n_target_classes": "targets",
    "n_queries": "queries",
    "p_init": "area",
    "resc_schedule": "rescale",
}


def refuse(argument: str, reason: str) -> NoReturn:
    raise EpsballError(f"epsball cannot honour {argument}: {reason}.")


class Settings:
    """One attack's budget under AutoAttack's names. Setting any other name is refused."""

    def __init__(self, title: str, **values: object) -> None:
        vars(self).update(values, _title=title)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in vars(self):
            known = ", ".join(key for key in vars(self) if key in OPTIONS)
            refuse(f"{vars(self)['_title']}.{name}", f"it takes {known}")
        vars(self)[name] = value

    def options(self) -> dict[str, object]:
        return {OPTIONS[key]: value for key, value in vars(self).items() if key in OPTIONS}


class AutoAttack:
    """Takes the arguments of `autoattack.AutoAttack`, and runs its attacks at their budgets.

    The one addition is `suite`, which runs a suite of epsball's, such as `standard`, in their
    place. After a run, `result` holds its `Result`.
    """

    def __init__(
        self,
        model: object,
        norm: str = "Linf",
        eps: float = 0.3,
        seed: int | None = None,
        verbose: bool = True,
        attacks_to_run: Sequence[str] | None = None,
        version: str = "standard",
        is_tf_model: bool = False,
        device: str | torch.device | None = None,
        log_path: str | os.PathLike[str] | None = None,
        *,
        suite: str | None = None,
        **others: object,
    ) -> None:
        for name in others:
            refuse(name, "AutoAttack has no such argument")
        if is_tf_model:
            refuse("is_tf_model", "it attacks PyTorch models. Export yours to ONNX")
        if norm not in ("Linf", "L2", "L1"):
            refuse(f"norm={norm!r}", "it must be Linf, L2 or L1")
        if version not in VERSIONS:
            raise unknown("version", version, VERSIONS)
        if attacks_to_run and version != "custom":
            refuse("attacks_to_run", f"version={version!r} has its own. Give version='custom'")
        if suite is not None and version != "standard":
            refuse(f"version={version!r}", "a suite runs in place of its attacks")
        self.model, self.norm, self.epsilon, self.seed = model, norm, eps, seed
        self.verbose, self.version, self.log_path, self.suite = verbose, version, log_path, suite
        self.device = choose_device(device)
        self.attacks_to_run = list(attacks_to_run or VERSIONS[version])
        self.result: Result | None = None
        sparse = norm == "L1" and version == "standard"
        restarts = 1 if version in ("standard", "rand") else 5
        ascents, targets = (5, 5) if sparse else (restarts, 9)
        draws = 20 if version == "rand" else 1
        self.apgd = Settings("apgd", n_iter=100, n_restarts=ascents, eot_iter=draws)
        self.apgd_targeted = Settings(
            "apgd_targeted",
            n_iter=100,
            n_restarts=1,
            eot_iter=1,
            n_target_classes=targets,
        )
        self.fab = Settings("fab", n_iter=100, n_restarts=restarts, n_target_classes=9)
        self.square = Settings("square", n_queries=5000, p_init=0.8, resc_schedule=False)

    def run_standard_evaluation(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int = 250,
        return_labels: bool = False,
        state_path: object = None,
    ) -> Any:
        """Each image's break, or the image itself; with `return_labels`, also their predictions."""
        if state_path is not None:
            refuse("state_path", "it keeps no state in AutoAttack's format")
        attacks = None if self.suite else self.attacks_to_run
        return self._adversarial(attacks, x_orig, y_orig, bs, return_labels)

    def run_standard_evaluation_individual(
        self, x_orig: Tensor, y_orig: Tensor, bs: int = 250, return_labels: bool = False
    ) -> dict[str, Any]:
        """The same for each attack on its own, by its name."""
        return {
            name: self._adversarial([name], x_orig, y_orig, bs, return_labels)
            for name in self.attacks_to_run
        }

    def clean_accuracy(self, x_orig: Tensor, y_orig: Tensor, bs: int = 250) -> float:
        """The share of the images that the model gets right."""
        accuracy = int((self._labels(x_orig, y_orig, bs) == y_orig).sum()) / len(y_orig)
        self._log(f"clean accuracy: {accuracy:.2%}")
        return accuracy

    def get_logits(self, x: Tensor) -> Any:
        """One call of the model."""
        return load_model(self.model)(x)

    def measure(self, data: object, attacks: Sequence[str] | None, **settings: Any) -> Result:
        """Runs the named attacks, or else the suite, and logs the figures."""
        self.result = result = evaluate(
            self.model,
            data,
            norm=self.norm,
            eps=self.epsilon,
            suite=self.suite if attacks is None else None,
            attacks=None if attacks is None else [self._spec(name) for name in attacks],
            seed=self.seed or 0,
            device=self.device,
            **settings,
        )
        self._log(f"initial accuracy: {result.clean_accuracy:.2%}")
        for stage in result.stages:
            if stage.breaks:
                self._log(f"{stage.name}: {stage.breaks} of {result.n} successfully perturbed")
        for flag in result.flags:
            self._log(f"Warning: {flag}")
        self._log(f"robust accuracy: {result.robust_accuracy:.2%}")
        return result

    def _adversarial(
        self, attacks: Sequence[str] | None, x: Tensor, y: Tensor, bs: int, labels: bool
    ) -> Any:
        adversarial = self.measure((x, y), attacks, batch_size=bs).adversarial
        return (adversarial, self._labels(adversarial, y, bs)) if labels else adversarial

    def _spec(self, name: str) -> str:
        budgets = {
            "apgd-ce": self.apgd.options(),
            "apgd-dlr": self.apgd.options(),
            "apgd-t": self.apgd_targeted.options(),
            "fab": self.fab.options() | {"targets": None},
            "fab-t": self.fab.options() | {"restarts": 1},
            "square": self.square.options(),
        }
        if name not in budgets:
            raise unknown("entry of attacks_to_run,", name, budgets)
        spec = written(name, budgets[name])
        if self.norm not in resolve_attack(spec, Registry())[1].norms:
            refuse(f"norm={self.norm!r}", f"{name} lacks it. Leave that out of attacks_to_run")
        return spec

    def _labels(self, x: Tensor, y: Tensor, bs: int) -> Tensor:
        with exact_arithmetic(self.device), borrowed(load_model(self.model), self.device) as model:
            subject = examine(model, x[:64].to(self.device), y[:64].to(self.device), batch_size=bs)
            found = [subject.scores(part.to(self.device)).argmax(1) for part in x.split(bs)]
        return torch.cat(found).to(y)

    def _log(self, line: str) -> None:
        if self.verbose:
            print(line)
        if self.log_path is not None:
            try:
                with Path(self.log_path).open("a", encoding="utf-8") as file:
                    print(line, file=file)
            except OSError as error:
                refuse("log_path", f"{self.log_path} cannot be written ({error.strerror})")
