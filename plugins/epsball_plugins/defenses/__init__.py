"""The built-in defenses."""

PLUGINS = {
    "standard": "standard:Standard",
    "gaussian-noise": "standard:GaussianNoise",
    "fgsm-at": "adversarial:FGSMTraining",
    "pgd-at": "adversarial:PGDTraining",
    "fast-at": "adversarial:FastTraining",
    "free-at": "free:FreeTraining",
    "trades": "regularised:TRADES",
    "mart": "regularised:MART",
    "awp": "awp:AWP",
    "rocl": "rocl:RoCL",
    "advcl": "advcl:AdvCL",
    "ibp": "ibp:IBPTraining",
    "spectral-norm": "spectral:SpectralNorm",
    "parseval": "weights:Parseval",
    "orthogonal-init": "weights:OrthogonalInit",
}
