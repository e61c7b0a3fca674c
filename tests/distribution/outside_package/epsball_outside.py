"""A plugin from a separate distribution, which the tests install with pip."""

from dataclasses import dataclass

import epsball


@dataclass(frozen=True)
class Fade(epsball.Attack):
    """Moves every pixel towards grey."""

    access = "labels"
    share: epsball.Share = 0.1

    def run(self, search):
        return search.threat.project(search.x, search.x + self.share * (0.5 - search.x))


@epsball.hookimpl
def epsball_attacks():
    return {"fade": Fade}
